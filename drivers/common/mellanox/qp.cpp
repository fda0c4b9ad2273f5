#include "common/mellanox/qp.h"

#include "common/mellanox/log.h"

namespace rdmapmd::mellanox {

using namespace std::chrono_literals;

ibv_event_type to_verbs_event(HwEvent event) {
  switch (event) {
    case HwEvent::comm_est: return IBV_EVENT_COMM_EST;
    case HwEvent::sq_drained: return IBV_EVENT_SQ_DRAINED;
    case HwEvent::qp_req_error: return IBV_EVENT_QP_REQ_ERR;
    case HwEvent::qp_access_error: return IBV_EVENT_QP_ACCESS_ERR;
    default: return IBV_EVENT_QP_FATAL;
  }
}

Qp::Qp(Group& owner, const rdmapmd_qp_init& init, std::unique_ptr<HwQp> made)
    : rdmapmd::Qp(owner, init, made->number()),
      srq(static_cast<Srq*>(init.srq)),
      hw(std::move(made)),
      sq(owner.make_send_queue(*hw, init)),
      group_(owner),
      send_cq_(*static_cast<Cq*>(init.send_cq)),
      recv_cq_(*static_cast<Cq*>(init.recv_cq)),
      subscription_(owner.async_eq, {EventRouter::Kind::qp, number}, owner.event_queue, *this),
      state_machine_(owner.adapter, *hw) {
  owner.qps[number] = this;
  owner.qp_table.insert(*this);
}

Qp::~Qp() {
  reset();
  group_.qps.erase(number);
  group_.qp_table.erase(*this);
}

Posted Qp::post_send(std::span<const ibv_send_wr> wrs, unsigned flags) {
  const Posted posted = attributes.qp_state < IBV_QPS_RTS ? Posted{0, EINVAL}
                                                          : sq->post(wrs, (flags & RDMAPMD_ALL_OR_NONE) != 0);
  if (linked() || sq->holds_datagrams()) [[unlikely]]
    resume();
  if ((flags & RDMAPMD_MORE) == 0) group_.flush();
  return posted;
}

Posted Qp::post_receive(std::span<const ibv_recv_wr> wrs) {
  if (has_srq || type == IBV_QPT_XRC_SEND || attributes.qp_state == IBV_QPS_RESET) return {0, EINVAL};
  Posted posted{};
  for (const ibv_recv_wr& wr : wrs) {
    if (static_cast<uint32_t>(wr.num_sge) > attributes.cap.max_recv_sge)
      posted.error = EINVAL;
    else if (hw->rq.outstanding() == attributes.cap.max_recv_wr)
      posted.error = ENOMEM;
    if (posted.error != 0) [[unlikely]]
      break;
    hw->rq.post(wr);
    ++posted.count;
  }
  hw->rq.update_db();
  return posted;
}

Result<> Qp::modify(const ibv_qp_attr& next, int mask) {
  if (next.qp_state == IBV_QPS_RESET)
    reset();
  else if (next.qp_state == IBV_QPS_ERR)
    enter_error();
  else
    RDMAPMD_TRY(state_machine_.advance({next, mask}, cm == nullptr));
  if (state_machine_.is_resolving()) group_.resolving_qps.push_back(*this);
  ring_if_posted();
  return {};
}

void Qp::ring_if_posted() {
  if (!sq->is_empty()) sq->ring_doorbell();
}

// If ARP gets no answer, the QP keeps waiting until it has a WR to send. It then connects without a MAC
// address, and the WR fails by timeout.
void Qp::resume() {
  unlink();
  sq->release_datagrams(false);
  if (sq->holds_datagrams()) return group_.resolving_qps.push_back(*this);
  const bool was_resolving = state_machine_.is_resolving();
  if (!state_machine_.resume(!sq->is_empty())) raise(IBV_EVENT_QP_FATAL);
  if (state_machine_.is_resolving()) return group_.resolving_qps.push_back(*this);
  if (was_resolving) ring_if_posted();
}

void Qp::enter_error() {
  state_machine_.enter_error();
  unlink();
  sq->release_datagrams(true);
}

void Qp::reset() noexcept {
  if (srq != nullptr && hw->state() >= QpState::rtr) {
    if (const int error = try_quietly([this] { flush_held_srq_wqe(); }); error != 0)
      kLog(RTE_LOG_WARNING, "QP {:#x} may have lost a WQE of its SRQ: {}", number, std::strerror(error));
  }
  hw->reset();
  clean_cqs();
  state_machine_.cancel_deferred();
  unlink();
  sq->clear();
  group_.deliver_events();
  saw_last_wqe_ = resetting_ = false;
}

// A QP that is in the middle of a message holds a WQE of its SRQ, which a reset would lose. So the QP goes to
// ERR first, which flushes that WQE, and waits for the last WQE event. The CQ is cleaned to make room for the
// flush.
void Qp::flush_held_srq_wqe() {
  const ErrorState& card = group_.adapter.error_state;
  if (card.has_failed()) return;
  resetting_ = true;
  clean_cqs();
  enter_error();
  const auto is_done = [&] {
    group_.deliver_events();
    return saw_last_wqe_ || card.has_failed();
  };
  if (!pci::wait_until(10s, is_done)) throw Failure(ETIMEDOUT, "the card raised no last WQE event");
}

void Qp::clean_cqs() {
  const auto discard = [this](const DecodedCqe& completion) {
    if (srq != nullptr && !completion.is_send) srq->discard(completion.wqe_id);
  };
  recv_cq_.hw->clean_qp(number, discard);
  if (&send_cq_ != &recv_cq_) send_cq_.hw->clean_qp(number, discard);
}

Result<> Qp::refresh(ibv_qp_attr& current) {
  state_machine_.refresh(current);
  return {};
}

Result<> Qp::attach(const ibv_gid& gid) {
  const auto address = wire::Address::of(gid);
  return group_.adapter.port->mgid_of(address).map([&](const wire::Address& mgid) {
    mcast_groups_.try_emplace(address, group_.adapter.attach_multicast(mgid, number));
  });
}

void Qp::detach(const ibv_gid& gid) { mcast_groups_.erase(wire::Address::of(gid)); }

void Qp::on_event(HwEvent event) {
  if (event != HwEvent::last_wqe)
    raise(to_verbs_event(event));
  else if (!std::exchange(saw_last_wqe_, true) && !resetting_)
    events.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void Qp::on_device_failure() {
  state_machine_.cancel_deferred();
  sq->release_datagrams(true);
  if (srq != nullptr && attributes.qp_state != IBV_QPS_RESET) on_event(HwEvent::last_wqe);
}

bool Qp::flush_one(const Cq& cq, ibv_wc& wc) {
  const bool is_send = &cq == &send_cq_ && !sq->is_empty();
  if (!is_send && (&cq != &recv_cq_ || hw->rq.outstanding() == 0)) return false;
  wc = {.status = IBV_WC_WR_FLUSH_ERR, .opcode = is_send ? IBV_WC_SEND : IBV_WC_RECV, .qp_num = number};
  return is_send ? sq->complete(hw->sq.tail, wc) : complete_receive(wc);
}

}  // namespace rdmapmd::mellanox
