#include "traffic.h"

#include <rte_cycles.h>

namespace testrdma {
namespace {

constexpr uint64_t kCreditWrId = UINT64_MAX;

std::string cause_of(const rdmapmd_qp* qp) {
  const std::string_view cause = qp != nullptr ? rdmapmd_qp_error(qp) : "";
  return cause.empty() ? "" : fmt::format(", at {}", cause);
}

}  // namespace

Traffic::Traffic(const Adapter& adapter, const Workload& workload, Role role)
    : workload_(workload),
      client_(role == Role::client),
      pingpong_(workload.pingpong()),
      pattern_(adapter, workload),
      queues_(adapter, workload, !client_),
      sender_(queues_, pattern_,
              workload.one_sided() ? &one_sided_.emplace(adapter, pattern_, workload) : nullptr, workload),
      receiver_(adapter, queues_, pattern_, workload),
      completions_(workload.burst) {
  if (client_ && pingpong_) next_ping_qp_ = 0;
  if (workload.mode == "stream" && (adapter.info.attr.device_cap_flags & IBV_DEVICE_RC_RNR_NAK_GEN) == 0)
    set_up_credits();
}

// The credits cover only half of the SRQ, because a card can park receive WRs: hold them back while an older
// one is still in use.
void Traffic::set_up_credits() {
  constexpr uint32_t kLeastForBoth = 32;
  if (workload_.bidirectional && queues_.srq_size() < kLeastForBoth)
    throw Failure("on iWARP the SRQ takes credits too: give an --srq-size of {} or more", kLeastForBoth);
  credits_per_message_ = std::max(queues_.srq_size() / 8, 1U);
  sender_.set_credits(std::max(queues_.srq_size() / 2, 1U));
}

ConnectionInfo Traffic::connection_info() const {
  ConnectionInfo info = queues_.connection_info();
  if (one_sided_) info.address = one_sided_->target().sge(0, 0).addr, info.rkey = one_sided_->target().rkey();
  return info;
}

void Traffic::connect(const ConnectionInfo& peer) {
  if (one_sided_) one_sided_->set_peer(peer);
  queues_.connect(peer);
}

void Traffic::start() {
  clear_stats();
  if (client_ || echoes_) start_sending();
}

void Traffic::start_sending() {
  if (stats_.errors == 0) sender_.start(echoes_ ? 0 : workload_.iterations);
  ping_time_ = rte_rdtsc();
}

void Traffic::stop() {
  if (!echoes_) sender_.stop();
}

void Traffic::clear_stats() {
  stats_.started = stats_.last_completion = rte_rdtsc();
  stats_.latency = {};
  stats_.srq_limit_events = 0;
  stats_.cleared = arrived();
}

void Traffic::step() {
  if (!pingpong_ && sender_.has_work()) sender_.stream(rte_rdtsc());

  const uint64_t before = receiver_.received();
  const uint16_t count =
      rdmapmd_poll_cq(queues_.cq(), completions_.data(), static_cast<uint16_t>(completions_.size()));
  for (const ibv_wc& wc : std::span(completions_).first(count)) on_completion(wc);

  // The reply is posted before the statistics are updated, so that they add no latency.
  const bool pinged = next_ping_qp_ && sender_.has_work() && sender_.send_one(*next_ping_qp_);
  if (pinged) next_ping_qp_.reset();
  if (count == 0 && !pinged) {
    if (workload_.unreliable() && pingpong_ && client_) [[unlikely]]
      ping_again_if_lost();
    return;
  }
  const uint64_t now = rte_rdtsc();
  stats_.last_completion = now;
  if (pingpong_ && client_ && receiver_.received() != before) stats_.latency.add(now - ping_time_);
  if (pinged) ping_time_ = now;
  receiver_.replenish();
  if (credits_per_message_ != 0) [[unlikely]]
    give_credits();
}

void Traffic::ping_again_if_lost() {
  const double timeout = 4.096e-6 * std::exp2(workload_.timeout) * static_cast<double>(rte_get_tsc_hz());
  if (static_cast<double>(rte_rdtsc() - ping_time_) > timeout) next_ping_qp_ = sent() % workload_.qps;
}

void Traffic::give_credits() {
  rdmapmd_progress(queues_.group());  // this refills a mempool-fed SRQ
  ibv_sge sge = pattern_.buffer().sge(0, 1);
  const ibv_send_wr wr{.wr_id = kCreditWrId,
                       .sg_list = &sge,
                       .num_sge = workload_.size == 0 ? 1 : 0,
                       .opcode = IBV_WR_SEND,
                       .send_flags = IBV_SEND_SIGNALED};
  while (receiver_.received() - credited_ >= credits_per_message_ &&
         credits_in_flight_ < Queues::kCreditSlots && rdmapmd_post_send(queues_.qp(0), &wr, 1, 0) == 1)
    credited_ += credits_per_message_, ++credits_in_flight_;
}

inline void Traffic::on_completion(const ibv_wc& wc) {
  if (wc.status != IBV_WC_SUCCESS) [[unlikely]]
    return on_failed_wr(wc);
  if (wc.opcode == IBV_WC_RECV) return on_message(wc);
  if (wc.wr_id == kCreditWrId) [[unlikely]] {
    --credits_in_flight_;
    return;
  }
  if (!sender_.on_completion(wc)) [[unlikely]]
    on_error(fmt::format("a WR on QP {:#x} has a wrong result", wc.qp_num));
  if (!pingpong_) stats_.latency.add(Sender::ticks_since_post(wc, rte_rdtsc()));
}

inline void Traffic::on_message(const ibv_wc& wc) {
  if (credits_per_message_ != 0 && wc.byte_len == (workload_.size == 0 ? 1 : 0)) [[unlikely]]
    return receiver_.recycle(wc), sender_.add_credits(credits_per_message_);
  if (!receiver_.accept(wc)) [[unlikely]]
    on_error(fmt::format("a message on QP {:#x} is not the one that was sent", wc.qp_num));
  if (pingpong_)
    next_ping_qp_ = workload_.qps == 1 ? 0
                    : client_          ? static_cast<uint32_t>(sent() % workload_.qps)
                                       : queues_.index_of(wc.qp_num);
}

void Traffic::on_failed_wr(const ibv_wc& wc) {
  if (rdmapmd_wc_mbuf(&wc) != nullptr) receiver_.recycle(wc);
  on_error(fmt::format("a WR on QP {:#x} failed: {}{}", wc.qp_num, rdmapmd_wc_status_str(wc.status),
                       cause_of(rdmapmd_wc_qp(queues_.cq(), &wc))));
}

void Traffic::poll_events() {
  for (rdmapmd_event event{}; rdmapmd_poll_events(queues_.group(), &event, 1) == 1;) {
    switch (event.type) {
      case IBV_EVENT_SRQ_LIMIT_REACHED: ++stats_.srq_limit_events; break;
      case IBV_EVENT_CQ_ERR:
      case IBV_EVENT_SRQ_ERR:
      case IBV_EVENT_DEVICE_FATAL:
        on_error(fmt::format("the adapter reports: {}", rdmapmd_event_str(event.type)));
        break;
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
        on_error(fmt::format("the adapter reports: {}{}", rdmapmd_event_str(event.type),
                             cause_of(event.element.qp)));
        break;
      default: break;
    }
  }
}

void Traffic::on_error(const std::string& what) {
  if (stats_.errors++ == 0) stats_.first_error = what;
  sender_.abandon();
}

}  // namespace testrdma
