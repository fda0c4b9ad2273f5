#include "traffic.h"

#include <rte_cycles.h>

namespace testrdma {

Traffic::Traffic(const Adapter& adapter, const Workload& workload, Role role)
    : workload_(workload),
      client_(role == Role::client),
      pingpong_(workload.pingpong()),
      pattern_(adapter, workload.size),
      queues_(adapter, workload, !client_),
      sender_(queues_, pattern_, workload),
      receiver_(adapter, queues_, pattern_, workload),
      completions_(workload.burst) {
  if (client_ && pingpong_) next_ping_qp_ = 0;
  if (pingpong_ || (adapter.info.attr.device_cap_flags & IBV_DEVICE_RC_RNR_NAK_GEN) != 0) return;
  // The adapter has no RNR NAK, so the client needs credits. They cover only half of the SRQ, because a card
  // can park receive WRs: hold them back while an older one is still in use.
  credits_per_message_ = std::max(queues_.srq_size() / 8, 1U);
  sender_.set_credits(std::max(queues_.srq_size() / 2, 1U));
}

void Traffic::start() {
  queues_.finish_connecting();
  sender_.set_remote_srqn();
  stats_.started = stats_.last_arrival = rte_rdtsc();
  running_ = true;
}

void Traffic::step() {
  if (client_ && !pingpong_ && running_) sender_.stream(rte_rdtsc());

  const uint64_t before = received();
  const uint16_t count =
      rdmapmd_poll_cq(queues_.cq(), completions_.data(), static_cast<uint16_t>(completions_.size()));
  for (const ibv_wc& wc : std::span(completions_).first(count)) on_completion(wc);

  // The reply is posted before the statistics are updated, so that they add no latency.
  const bool pinged = next_ping_qp_ && (running_ || !client_) && sender_.send_one(*next_ping_qp_, 0);
  if (pinged) next_ping_qp_.reset();
  if (count == 0 && !pinged) return;
  const uint64_t now = rte_rdtsc();
  if (received() != before) {
    stats_.last_arrival = now;
    if (client_) stats_.latency.add(now - ping_time_);
  }
  if (pinged) ping_time_ = now;
  receiver_.replenish();
  if (credits_per_message_ != 0 && !client_) [[unlikely]]
    give_credits();
}

void Traffic::give_credits() {
  rdmapmd_progress(queues_.group());  // this refills a mempool-fed SRQ
  const ibv_send_wr wr{.wr_id = rte_rdtsc(), .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  while (received() - credited_ >= credits_per_message_ && rdmapmd_post_send(queues_.qp(0), &wr, 1, 0) == 1)
    credited_ += credits_per_message_;
}

inline void Traffic::on_completion(const ibv_wc& wc) {
  if (wc.status != IBV_WC_SUCCESS) [[unlikely]] {
    if (rdmapmd_wc_mbuf(&wc) != nullptr) receiver_.recycle(wc);
    on_error(fmt::format("a WR on QP {:#x} failed: {}", wc.qp_num, ibv_wc_status_str(wc.status)));
  } else if (wc.opcode == IBV_WC_RECV) {
    on_message(wc);
  } else {
    sender_.on_completion();
    if (!pingpong_) stats_.latency.add(rte_rdtsc() - wc.wr_id);
  }
}

inline void Traffic::on_message(const ibv_wc& wc) {
  if (credits_per_message_ != 0 && client_) [[unlikely]]
    return receiver_.recycle(wc), sender_.add_credits(credits_per_message_);
  if (!receiver_.accept(wc)) [[unlikely]]
    on_error(fmt::format("a message on QP {:#x} is not the one that was sent", wc.qp_num));
  if (pingpong_) next_ping_qp_ = (queues_.index_of(wc.qp_num) + (client_ ? 1 : 0)) % workload_.qps;
}

void Traffic::poll_events() {
  for (rdmapmd_event event{}; rdmapmd_poll_events(queues_.group(), &event, 1) == 1;) {
    switch (event.type) {
      case IBV_EVENT_SRQ_LIMIT_REACHED: ++stats_.srq_limit_events; break;
      case IBV_EVENT_CQ_ERR:
      case IBV_EVENT_SRQ_ERR:
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
      case IBV_EVENT_DEVICE_FATAL:
        on_error(fmt::format("the adapter reports: {}", ibv_event_type_str(event.type)));
        break;
      default: break;
    }
  }
}

void Traffic::on_error(const std::string& what) {
  if (stats_.errors++ == 0) stats_.first_error = what;
  stop();
}

}  // namespace testrdma
