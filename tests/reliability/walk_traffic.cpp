// The random walk's steps on the data path. Each step waits until its WRs have executed, but may leave their
// completions unpolled.
#include "reliability/walk.h"
#include "support/require.h"

namespace rdmapmd::test::reference {

void Walk::post_receives() {
  Qp* qp = pick(model_.qps, [this](const Qp& each) { return each.peer != nullptr || rng_.percent(30); });
  if (qp == nullptr) return;
  Srq* srq = pick_invalid() ? nullptr : qp->srq;
  // An SRQ also takes receive WRs before any QP is attached to it.
  if (rng_.percent(10)) srq = pick(model_.srqs, [](const Srq& each) { return !each.is_xrc; });
  Queue& queue = srq != nullptr ? srq->receives : qp->receives;
  const bool takes_any = srq != nullptr
                             ? !srq->is_pool_fed
                             : qp->srq == nullptr && qp->type <= IBV_QPT_UD && *qp->state != IBV_QPS_RESET;
  // Only the first PD has an MR for the buffer. Queues of other PDs get zero-length messages.
  ibv_sge sge = sink_.all();
  const int num_sge = (srq != nullptr ? srq->pd : qp->pd) == &model_.pds.front() ? 1 : 0;
  std::vector<ibv_recv_wr> requests(rng_.between(1, 6));
  for (ibv_recv_wr& wr : requests) wr = {.wr_id = ++last_id_, .sg_list = &sge, .num_sge = num_sge};
  const auto size = static_cast<uint16_t>(requests.size());
  const uint32_t count = srq != nullptr ? RDMAPMD_DATA(post_srq_recv, srq->handle, requests.data(), size)
                                        : RDMAPMD_DATA(post_recv, qp->handle, requests.data(), size);
  require(count == (takes_any ? std::min<uint32_t>(size, queue.capacity - queue.held) : 0) &&
              (count == size || rte_errno == (takes_any ? ENOMEM : EINVAL)),
          "a queue takes as many receive WRs as it has room for");
  for (const ibv_recv_wr& wr : std::span(requests).first(count)) queue.pending.push_back(wr.wr_id);
  queue.held += count;
  if (*qp->state == IBV_QPS_ERR) qp->flush();
  settle();
}

void Walk::post_send() {
  Qp* qp = pick(model_.qps, [this](const Qp& each) { return each.peer != nullptr || rng_.percent(25); });
  if (qp == nullptr || *qp->state == IBV_QPS_SQD) return;
  RDMAPMD_DATA(prefetch_qps, &qp->handle, 1);
  if (qp->peer != nullptr && !qp->sends.is_full()) return send_to_peer(*qp);
  const Ah* address = qp->type == IBV_QPT_UD ? pick(model_.ahs) : nullptr;
  const bool is_ready = *qp->state >= IBV_QPS_RTS && qp->type != IBV_QPT_XRC_RECV;
  const bool is_unknown = is_ready && pick_invalid();
  const bool is_addressed = qp->type != IBV_QPT_UD || (address != nullptr && address->pd == qp->pd);
  // If a WR is invalid and the queue is full too, either errno is allowed.
  if (is_ready && qp->sends.is_full() && (is_unknown || !is_addressed)) return;
  const int expected = !is_ready             ? EINVAL
                       : is_unknown          ? EOPNOTSUPP
                       : !is_addressed       ? EINVAL
                       : qp->sends.is_full() ? ENOMEM
                                             : 0;
  const SendWr request{.id = ++last_id_,
                       .opcode = is_unknown ? IBV_WR_TSO : IBV_WR_SEND,
                       .remote = {address != nullptr ? kNoQp : 0, kQkey},
                       .ah = handle_of(address),
                       .srq = kNoQp};
  require(try_post(qp->handle, request) == expected, "posting a send WR gives the expected errno");
  if (expected != 0) return;
  ++qp->sends.held;
  if (*qp->state == IBV_QPS_RTS && (qp->type == IBV_QPT_UC || qp->type == IBV_QPT_UD))
    qp->send_cq->add({qp, &qp->sends, request.id});
  else
    qp->sends.pending.push_back(request.id);
  if (*qp->state == IBV_QPS_ERR) qp->flush();
  settle();
}

void Walk::send_to_peer(Qp& qp) {
  Qp& peer = *qp.peer;
  if (*qp.state != IBV_QPS_RTS || *peer.state != IBV_QPS_RTS) return;
  const Pd* first = &model_.pds.front();
  const bool is_pool_fed = peer.srq != nullptr && peer.srq->is_pool_fed;
  const bool has_receive = is_pool_fed ? !peer.inbound().is_full() : !peer.inbound().pending.empty();
  const auto opcode =
      has_receive && rng_.percent(70) ? IBV_WR_SEND : rng_.among({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ});
  const bool has_keys = qp.pd == first && peer.pd == first && (peer.srq == nullptr || peer.srq->pd == first);
  const uint32_t size = has_keys ? rng_.between(1, rng_.among({16U, 4096U})) : 0, from = rng_.below(4096);
  const bool reads = opcode == IBV_WR_RDMA_READ;
  SendWr request{.id = ++last_id_, .opcode = opcode, .remote = reads ? source_.at(from) : sink_.at(0)};
  if (has_keys) request.sg_list = {reads ? sink_.sge(0, size) : source_.sge(from, size)};
  const ibv_send_wr wr = request.to_wr();
  require(RDMAPMD_DATA(post_send, qp.handle, &wr, 1, rng_.below(4)) == 1,
          "a send queue with room takes a WR");
  RDMAPMD_DATA(flush, qp.group->handle);
  ++qp.sends.held;
  ++messages;
  qp.send_cq->add({&qp, &qp.sends, request.id});
  if (opcode == IBV_WR_SEND) consume_recv_wqe(peer, size);
  if (opcode != IBV_WR_SEND || !is_pool_fed)
    until([&] { return sink_.slice(0, size) == source_.slice(from, size); });
  settle();
  // On iWARP, an unpolled completion keeps its SRQ from reusing later WQEs.
  if (iwarp_ && peer.srq != nullptr) poll(*peer.recv_cq);
  if (qp.sends.is_full() && rng_.percent(50)) poll(*qp.send_cq);
}

void Walk::consume_recv_wqe(Qp& qp, uint32_t length) {
  Queue& queue = qp.inbound();
  if (qp.srq != nullptr && qp.srq->is_pool_fed) {
    ++queue.held;
    return qp.recv_cq->add({&qp, &queue, 0, IBV_WC_SUCCESS, length});
  }
  qp.recv_cq->add({&qp, &queue, queue.pending.front(), IBV_WC_SUCCESS, length});
  queue.pending.pop_front();
  if (qp.srq == nullptr || queue.pending.size() >= qp.srq->limit) return;
  qp.srq->limit = 0;
  expected_events_.emplace(IBV_EVENT_SRQ_LIMIT_REACHED, qp.srq->handle);
}

void Walk::poll(Cq& cq) {
  until([&] {
    for (ibv_wc wc{}; RDMAPMD_DATA(poll_cq, cq.handle, &wc, 1) == 1;) {
      rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc);
      const auto expected = std::ranges::find_if(cq.expected, [&](const Completion& each) {
        return rdmapmd_qp_num(each.qp->handle) == wc.qp_num && each.id == (mbuf != nullptr ? 0 : wc.wr_id);
      });
      require(expected != cq.expected.end() && wc.status == expected->status,
              "only an expected WR completes, with the expected status");
      require(std::none_of(cq.expected.begin(), expected,
                           [&](const Completion& each) {
                             return each.qp == expected->qp && each.queue == expected->queue;
                           }),
              "a queue's WRs complete in order");
      require(expected->length == 0 || (mbuf != nullptr ? mbuf->pkt_len : wc.byte_len) == expected->length,
              "a receive completion has the message's length");
      const rdmapmd_qp* qp = RDMAPMD_DATA(wc_qp, cq.handle, &wc);
      require(qp == expected->qp->handle && RDMAPMD_DATA(qp_context, qp) == nullptr,
              "a completion leads to its QP");
      require(*RDMAPMD_DATA(qp_error, qp) != '\0' || wc.status == IBV_WC_SUCCESS ||
                  wc.status == IBV_WC_WR_FLUSH_ERR,
              "a QP that has failed says why");
      rte_pktmbuf_free(mbuf);
      --expected->queue->held;
      cq.expected.erase(expected);
    }
    return cq.expected.empty();
  });
  settle();
}

}  // namespace rdmapmd::test::reference
