#include "common/mellanox/qp.h"

#include "common/mellanox/base/log.h"

namespace rdmapmd::mellanox {
namespace {

using namespace std::chrono_literals;

QueuePair::Ties ties_of(const Group& group, const rdmapmd_qp_init& init, uint32_t number, Shape send) {
  const ibv_qp_cap& cap = init.cap;
  return {.number = number,
          .type = init.type,
          .pd = Pd::number_of(init.pd),
          .uar = group.uar(),
          .send_cq = static_cast<Cq*>(init.send_cq)->ring.number(),
          .receive_cq = static_cast<Cq*>(init.recv_cq)->ring.number(),
          .send = send,
          .receive = cap.max_recv_wr == 0
                         ? Shape{}
                         : receive_shape(group.adapter.hca.can, cap.max_recv_wr, cap.max_recv_sge),
          .srq = init.srq != nullptr ? std::optional(static_cast<Srq*>(init.srq)->number()) : std::nullopt};
}

}  // namespace

ibv_event_type verbs_event_of(EventType event) {
  switch (event) {
    case EventType::established: return IBV_EVENT_COMM_EST;
    case EventType::drained: return IBV_EVENT_SQ_DRAINED;
    case EventType::invalid_request: return IBV_EVENT_QP_REQ_ERR;
    case EventType::access_error: return IBV_EVENT_QP_ACCESS_ERR;
    default: return IBV_EVENT_QP_FATAL;
  }
}

Made<rdmapmd::Qp> Qp::create(Group& group, rdmapmd_qp_init& init) {
  if (init.srq == nullptr && init.type != IBV_QPT_XRC_SEND) {
    const Capabilities& can = group.adapter.hca.can;
    const ibv_device_attr& limits = group.device.info.attr;
    const Shape shape = receive_shape(can, init.cap.max_recv_wr, init.cap.max_recv_sge);
    init.cap.max_recv_wr = std::min(shape.entries, static_cast<uint32_t>(limits.max_qp_wr));
    init.cap.max_recv_sge =
        std::min((shape.stride - can.receive_header) / 16, static_cast<uint32_t>(limits.max_sge));
  }
  const Shape send = SendQueue::grant(group, init);
  return std::make_unique<Qp>(group, init, send, std::make_unique<Number>(group.adapter.hca.qps));
}

Qp::Qp(Group& owner, const rdmapmd_qp_init& init, Shape send, std::unique_ptr<Number> index)
    : rdmapmd::Qp(owner, init, owner.adapter.qp_number_for(*index)),
      srq(static_cast<Srq*>(init.srq)),
      index_(std::move(index)),
      card(owner.adapter.make_queue_pair(ties_of(owner, init, number, send))),
      sends(owner.make_send_queue(*card, init)),
      group_(owner),
      send_cq_(*static_cast<Cq*>(init.send_cq)),
      receive_cq_(*static_cast<Cq*>(init.recv_cq)),
      subscription_(owner.adapter.router, {EventRouter::Kind::qp, number}, owner.inbox, *this),
      states_(owner.adapter, *card) {
  owner.qps[number] = this;
  owner.qps_by_index[index_->start()] = this;
}

Qp::~Qp() {
  reset();
  group_.qps.erase(number);
  group_.qps_by_index[index_->start()] = nullptr;
}

Posted Qp::post_send(std::span<const ibv_send_wr> requests, unsigned flags) {
  const Posted posted = attributes.qp_state < IBV_QPS_RTS
                            ? Posted{0, EINVAL}
                            : sends->post(requests, (flags & RDMAPMD_ALL_OR_NONE) != 0);
  if (linked() || sends->holds_datagrams()) [[unlikely]]
    resume();
  if ((flags & RDMAPMD_MORE) == 0) group_.flush();
  return posted;
}

Posted Qp::post_receive(std::span<const ibv_recv_wr> requests) {
  if (has_srq || type == IBV_QPT_XRC_SEND || attributes.qp_state == IBV_QPS_RESET) return {0, EINVAL};
  Posted posted{};
  for (const ibv_recv_wr& wr : requests) {
    if (static_cast<uint32_t>(wr.num_sge) > attributes.cap.max_recv_sge)
      posted.error = EINVAL;
    else if (card->receives.waiting() == attributes.cap.max_recv_wr)
      posted.error = ENOMEM;
    if (posted.error != 0) [[unlikely]]
      break;
    card->receives.post(wr);
    ++posted.count;
  }
  card->publish_receives();
  return posted;
}

Result<> Qp::modify(const ibv_qp_attr& next, int mask) {
  if (next.qp_state == IBV_QPS_RESET)
    reset();
  else if (next.qp_state == IBV_QPS_ERR)
    enter_error();
  else
    RDMAPMD_TRY(states_.advance({next, mask}, cm == nullptr));
  if (states_.waits()) group_.waiting.push_back(*this);
  ring_if_due();
  return {};
}

void Qp::ring_if_due() {
  if (!sends->is_empty()) sends->ring();
}

// A peer that stays silent is waited for until there is something to send. That then times out.
void Qp::resume() {
  unlink();
  sends->release_datagrams(false);
  if (sends->holds_datagrams()) return group_.waiting.push_back(*this);
  const bool waited = states_.waits();
  if (!states_.resume(!sends->is_empty())) events.raise(IBV_EVENT_QP_FATAL);
  if (states_.waits()) return group_.waiting.push_back(*this);
  if (waited) ring_if_due();
}

void Qp::enter_error() {
  states_.enter_error();
  unlink();
  sends->release_datagrams(true);
}

void Qp::reset() noexcept {
  if (srq != nullptr && card->state() >= QpState::rtr) {
    if (const int error = try_quietly([this] { recover_held_receive(); }); error != 0)
      kLog(RTE_LOG_WARNING, "QP {:#x} may take a receive of its SRQ with it: {}", number,
           std::strerror(error));
  }
  card->reset();
  remove_completions();
  states_.stop_waiting();
  unlink();
  sends->clear();
  group_.deliver_events();
  saw_last_wqe_ = resetting_ = false;
}

// A reset would lose the receive of a message in progress. The error state flushes it, for which the CQ needs
// room.
void Qp::recover_held_receive() {
  const Commands& commands = group_.adapter.hca.commands;
  if (commands.has_given_up()) return;
  resetting_ = true;
  remove_completions();
  enter_error();
  const auto is_done = [&] {
    group_.deliver_events();
    return saw_last_wqe_ || commands.has_given_up();
  };
  if (!pci::wait_until(10s, is_done)) throw Failure(ETIMEDOUT, "the card reports no last receive");
}

void Qp::remove_completions() {
  const auto discard = [this](const Completion& completion) {
    if (srq != nullptr && !completion.of_send) srq->discard(completion.place);
  };
  receive_cq_.ring.remove_of_qp(number, discard);
  if (&send_cq_ != &receive_cq_) send_cq_.ring.remove_of_qp(number, discard);
}

Result<> Qp::refresh(ibv_qp_attr& current) {
  states_.refresh(current);
  return {};
}

Result<> Qp::attach(const ibv_gid& gid) {
  const auto address = wire::Address::of(gid);
  return group_.adapter.port->group_of(address).map([&](const wire::Address& known_as) {
    memberships_.try_emplace(address, group_.adapter.steering, Steering::Destination{known_as}, number);
  });
}

void Qp::detach(const ibv_gid& gid) { memberships_.erase(wire::Address::of(gid)); }

void Qp::on_event(EventType event) {
  if (event != EventType::last_wqe)
    events.raise(verbs_event_of(event));
  else if (!std::exchange(saw_last_wqe_, true) && !resetting_)
    events.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void Qp::on_device_failure() {
  states_.stop_waiting();
  sends->release_datagrams(true);
  if (srq != nullptr && attributes.qp_state != IBV_QPS_RESET) on_event(EventType::last_wqe);
}

bool Qp::flush_one(const Cq& cq, ibv_wc& wc) {
  const bool of_send = &cq == &send_cq_ && !sends->is_empty();
  if (!of_send && (&cq != &receive_cq_ || card->receives.waiting() == 0)) return false;
  wc = {.status = IBV_WC_WR_FLUSH_ERR, .opcode = of_send ? IBV_WC_SEND : IBV_WC_RECV, .qp_num = number};
  return of_send ? sends->complete(card->sends.tail, wc) : complete_receive(wc);
}

}  // namespace rdmapmd::mellanox
