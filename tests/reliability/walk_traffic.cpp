// The walk's steps on the data path. Each runs to its end, but for the polling of its completions.
#include "reliability/walk.h"
#include "support/require.h"

namespace rdmapmd::test::reference {

void Walk::post_receives() {
  Qp* qp = pick(model_.qps, [this](const Qp& each) { return each.peer != nullptr || dice_.percent(30); });
  if (qp == nullptr) return;
  Srq* srq = errs() ? nullptr : qp->srq;
  // An SRQ takes receives before it has a QP, too.
  if (dice_.percent(10)) srq = pick(model_.srqs, [](const Srq& each) { return !each.is_xrc; });
  Queue& queue = srq != nullptr ? srq->receives : qp->receives;
  const bool takes_any = srq != nullptr
                             ? !srq->is_pool_fed
                             : qp->srq == nullptr && qp->type <= IBV_QPT_UD && *qp->state != IBV_QPS_RESET;
  // Only the first PD has a region for it. The others get messages of no bytes.
  ibv_sge sge = landing_.all();
  const int parts = (srq != nullptr ? srq->pd : qp->pd) == &model_.pds.front() ? 1 : 0;
  std::vector<ibv_recv_wr> requests(dice_.between(1, 6));
  for (ibv_recv_wr& wr : requests) wr = {.wr_id = ++last_id_, .sg_list = &sge, .num_sge = parts};
  const auto size = static_cast<uint16_t>(requests.size());
  const uint32_t count = srq != nullptr ? RDMAPMD_DATA(post_srq_recv, srq->handle, requests.data(), size)
                                        : RDMAPMD_DATA(post_recv, qp->handle, requests.data(), size);
  require(count == (takes_any ? std::min<uint32_t>(size, queue.capacity - queue.held) : 0) &&
              (count == size || rte_errno == (takes_any ? ENOMEM : EINVAL)),
          "a queue takes as many receives as it has room for");
  for (const ibv_recv_wr& wr : std::span(requests).first(count)) queue.waiting.push_back(wr.wr_id);
  queue.held += count;
  if (*qp->state == IBV_QPS_ERR) qp->flush();
  settle();
}

void Walk::post_send() {
  Qp* qp = pick(model_.qps, [this](const Qp& each) { return each.peer != nullptr || dice_.percent(25); });
  if (qp == nullptr || *qp->state == IBV_QPS_SQD) return;
  RDMAPMD_DATA(prefetch_qps, &qp->handle, 1);
  if (qp->peer != nullptr && !qp->sends.is_full()) return send_to_peer(*qp);
  const Ah* address = qp->type == IBV_QPT_UD ? pick(model_.addresses) : nullptr;
  const bool is_ready = *qp->state >= IBV_QPS_RTS && qp->type != IBV_QPT_XRC_RECV;
  const bool is_unknown = is_ready && errs();
  const bool is_addressed = qp->type != IBV_QPT_UD || (address != nullptr && address->pd == qp->pd);
  // With two faults at once, either may be named.
  if (is_ready && qp->sends.is_full() && (is_unknown || !is_addressed)) return;
  const int due = !is_ready             ? EINVAL
                  : is_unknown          ? EOPNOTSUPP
                  : !is_addressed       ? EINVAL
                  : qp->sends.is_full() ? ENOMEM
                                        : 0;
  const Request request{.id = ++last_id_,
                        .opcode = is_unknown ? IBV_WR_TSO : IBV_WR_SEND,
                        .remote = {address != nullptr ? kNoQp : 0, kQkey},
                        .destination = handle_of(address),
                        .srq = kNoQp};
  require(try_post(qp->handle, request) == due, "a send is refused for its fault, and only then");
  if (due != 0) return;
  ++qp->sends.held;
  if (*qp->state == IBV_QPS_RTS && (qp->type == IBV_QPT_UC || qp->type == IBV_QPT_UD))
    qp->send_cq->add({qp, &qp->sends, request.id});
  else
    qp->sends.waiting.push_back(request.id);
  if (*qp->state == IBV_QPS_ERR) qp->flush();
  settle();
}

void Walk::send_to_peer(Qp& qp) {
  Qp& peer = *qp.peer;
  if (*qp.state != IBV_QPS_RTS || *peer.state != IBV_QPS_RTS) return;
  const Pd* first = &model_.pds.front();
  const bool is_pool_fed = peer.srq != nullptr && peer.srq->is_pool_fed;
  const bool has_receive = is_pool_fed ? !peer.inbound().is_full() : !peer.inbound().waiting.empty();
  const auto opcode =
      has_receive && dice_.percent(70) ? IBV_WR_SEND : dice_.among({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ});
  const bool has_keys = qp.pd == first && peer.pd == first && (peer.srq == nullptr || peer.srq->pd == first);
  const uint32_t size = has_keys ? dice_.between(1, dice_.among({16U, 4096U})) : 0, from = dice_.below(4096);
  const bool reads = opcode == IBV_WR_RDMA_READ;
  Request request{.id = ++last_id_, .opcode = opcode, .remote = reads ? source_.at(from) : landing_.at(0)};
  if (has_keys) request.local = {reads ? landing_.part(0, size) : source_.part(from, size)};
  const ibv_send_wr wr = request.to_wr();
  require(RDMAPMD_DATA(post_send, qp.handle, &wr, 1, dice_.below(4)) == 1,
          "a queue with room takes a request");
  RDMAPMD_DATA(flush, qp.group->handle);
  ++qp.sends.held;
  ++messages;
  qp.send_cq->add({&qp, &qp.sends, request.id});
  if (opcode == IBV_WR_SEND) take_receive(peer, size);
  if (opcode != IBV_WR_SEND || !is_pool_fed)
    until([&] { return landing_.slice(0, size) == source_.slice(from, size); });
  settle();
  // There a completion that is not polled is a hole in the SRQ.
  if (iwarp_ && peer.srq != nullptr) poll(*peer.receive_cq);
  if (qp.sends.is_full() && dice_.percent(50)) poll(*qp.send_cq);
}

void Walk::take_receive(Qp& qp, uint32_t length) {
  Queue& queue = qp.inbound();
  if (qp.srq != nullptr && qp.srq->is_pool_fed) {
    ++queue.held;
    return qp.receive_cq->add({&qp, &queue, 0, IBV_WC_SUCCESS, length});
  }
  qp.receive_cq->add({&qp, &queue, queue.waiting.front(), IBV_WC_SUCCESS, length});
  queue.waiting.pop_front();
  if (qp.srq == nullptr || queue.waiting.size() >= qp.srq->limit) return;
  qp.srq->limit = 0;
  due_events_.emplace(IBV_EVENT_SRQ_LIMIT_REACHED, qp.srq->handle);
}

void Walk::poll(Cq& cq) {
  until([&] {
    for (ibv_wc wc{}; RDMAPMD_DATA(poll_cq, cq.handle, &wc, 1) == 1;) {
      rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc);
      const auto due = std::ranges::find_if(cq.due, [&](const Completion& each) {
        return rdmapmd_qp_num(each.qp->handle) == wc.qp_num && each.id == (mbuf != nullptr ? 0 : wc.wr_id);
      });
      require(due != cq.due.end() && wc.status == due->status, "only what is due completes, with its status");
      require(std::none_of(
                  cq.due.begin(), due,
                  [&](const Completion& each) { return each.qp == due->qp && each.queue == due->queue; }),
              "a queue's requests complete in order");
      require(due->length == 0 || (mbuf != nullptr ? mbuf->pkt_len : wc.byte_len) == due->length,
              "a message has its length");
      rte_pktmbuf_free(mbuf);
      --due->queue->held;
      cq.due.erase(due);
    }
    return cq.due.empty();
  });
  settle();
}

}  // namespace rdmapmd::test::reference
