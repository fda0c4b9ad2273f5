#pragma once

#include "transport/pacer.h"
#include "transport/requester.h"
#include "transport/responder_run.h"
#include "transport/scheduler.h"

namespace rdmapmd::transport {

// A queue pair: a requester, a responder, and the QP state machine. The caller has already checked that each
// state transition is legal.
class QueuePair : public ListNode<QueuePair>, Timer {
 public:
  using ListNode<QueuePair>::unlink;

  struct Options {
    uint32_t number;
    PdId pd;
    SendQueue::Options send;
    // An XRC initiator has only `send_cq`. An XRC target has `domain` in place of all three queues.
    CompletionQueue* send_cq;
    CompletionQueue* receive_cq;
    ReceiveQueue* receives;
    Listener& listener;
    wire::Service service = wire::Service::rc;
    XrcDomain* domain = nullptr;
  };

  QueuePair(Scheduler& scheduler, const Options& options);
  ~QueuePair();

  [[nodiscard]] ibv_qp_state state() const { return state_; }
  [[nodiscard]] uint32_t number() const { return connection_.number; }
  [[nodiscard]] PdId pd() const { return connection_.pd; }
  [[nodiscard]] wire::Service service() const { return connection_.service; }
  [[nodiscard]] bool initiates_xrc() const { return !has_responder_; }
  // True in SQD until the WQEs in progress have completed.
  [[nodiscard]] bool draining() const { return draining_; }
  [[nodiscard]] const Pacer& pacer() const { return pacer_; }
  // The sq_psn and the rq_psn that ibv_query_qp() reports.
  [[nodiscard]] wire::Psn send_psn() const { return requester_.next_psn(); }
  [[nodiscard]] wire::Psn receive_psn() const { return responder_.expected_psn(); }
  // The oldest PSN that the peer has not acknowledged.
  [[nodiscard]] wire::Psn unacknowledged_psn() const { return requester_.unacknowledged_psn(); }

  // `attributes` holds every attribute that has been set so far. On std::bad_alloc nothing changes.
  void modify(const ibv_qp_attr& attributes);
  // The QP sends nothing, and its timers do not start, until it has a route.
  void set_route(const wire::Route* route, BackPressure* back_pressure = nullptr);
  // Queues a last ACK if the peer is owed one. Transmit it before resetting or destroying the QP.
  void queue_final_ack();
  // Tells an XRC target that the SRQ is about to be destroyed.
  void detach_srq(const ReceiveQueue& srq);

  // This holds until the next reset.
  void set_loss_rate(LossRate rate) { connection_.loss_rate = rate; }

  // Direct transfers, which direct.h describes. The link allows them after set_route(), until the next reset.
  void allow_direct() { connection_.is_direct = true; }
  // The peer has executed requests itself, and `expected` is the PSN after them.
  void on_transferred(wire::Psn expected);
  void on_reference(const wire::Packet& packet, const Reference& reference, DirectPath& path);
  // See the Requester's functions of the same names.
  [[nodiscard]] bool oldest_unacked_is_one_sided(Time now);
  void on_recalled(bool none_was_read);

  // Call prefetch() first, because prefetch_next_wqe() reads the fields that it loads.
  void prefetch() const { prefetch_bytes(this, kHotBytes); }
  void prefetch_next_wqe() const { requester_.prefetch_next_wqe(); }

  // These post WRs in order up to the first failure, and return how many came before it. With `all_or_none`,
  // a failure also removes the WQEs that were posted before it.
  size_t post_send(std::span<const ibv_send_wr> wrs, int& error, bool all_or_none = false);
  // The fast path of post_send(), which posts the leading WRs that SendQueue::post_short() takes.
  template <wire::Service kService>
  size_t post_short(std::span<const ibv_send_wr> wrs);
  size_t post_receive(std::span<const ibv_recv_wr> wrs, int& error);

  void on_packet(const wire::Packet& packet, Time now);
  // The fast path for a wire::Run. Executes this QP's packets from `from` on, and returns the first that
  // needs on_packet() or belongs to another QP.
  const wire::Bth* const* on_run(const wire::Run& run, const wire::Bth* const* from);
  // The fast path for a packet for which Packet::is_plain_middle() is true. It takes only the next packet of
  // the message in progress, with a valid ICRC. Otherwise it returns false, and the caller uses on_packet().
  bool on_middle(const wire::Packet& packet, Time now);

 private:
  friend class Scheduler;
  friend class TargetShard;
  // How much prefetch() loads. A send or a receive touches no member beyond the start of the responder
  // resources.
  static constexpr size_t kHotBytes = 6 * kCacheLine;

  bool fill_short(Batch& batch, Time now);
  [[gnu::noinline]] void fill(Batch& batch, Time now);
  [[gnu::noinline]] bool passes_back_pressure(Batch& batch, Time now);
  void on_timer(Time now);
  void on_srq_error(const ReceiveQueue& srq);

  void reschedule();
  void note_first_packet();
  void set_timer(Time time) { scheduler_.timers_.set(*this, time); }
  void on_failure_or_drain();
  void report(const QpFailure& failure);
  void await_read_budget();
  void enter_error();
  void remove_completions();
  void reset();
  void on_cnp_or_drop(const wire::Packet& packet, Stat cause, Time now);

  // congestion.cpp
  void on_ecn_mark(const wire::Packet& packet, Time now);
  void on_cnp(Time now);
  [[gnu::noinline]] void fill_congested(Batch& batch, Time now);

  ibv_qp_state state_ = IBV_QPS_RESET;
  const bool has_responder_;  // false for an XRC initiator
  bool established_ = false;  // IBV_EVENT_COMM_EST has been raised
  bool draining_ = false;
  bool notifies_sq_drained_ = false;  // en_sqd_async_notify
  bool congested_ = false;            // the QP is rate-limited, or has a CNP to send
  bool cnp_due_ = false;
  BackPressure* back_pressure_ = nullptr;
  Scheduler& scheduler_;
  Connection connection_;
  Requester requester_;
  Responder responder_;
  Listener& listener_;
  Pacer pacer_;
  Time next_cnp_{};  // the earliest time for another CNP
};

// The data path, which is inlined into its callers.

template <wire::Service kService>
size_t QueuePair::post_short(std::span<const ibv_send_wr> wrs) {
  if (state_ != IBV_QPS_RTS || connection_.service != kService) return 0;
  const size_t posted = requester_.post_short<(kService == wire::Service::xrc)>(wrs);
  if (connection_.route != nullptr && posted != 0 && !requester_.is_stalled())
    scheduler_.ready_.push_back(*this);
  return posted;
}

inline size_t QueuePair::post_send(std::span<const ibv_send_wr> wrs, int& error, bool all_or_none) {
  error = state_ >= IBV_QPS_RTS ? 0 : EINVAL;
  size_t posted = 0;
  while (posted < wrs.size() && error == 0 && (error = requester_.post(wrs[posted])) == 0) ++posted;
  for (size_t left = error != 0 && all_or_none ? posted : 0; left != 0; --left) requester_.retract();
  if (state_ >= IBV_QPS_SQE) [[unlikely]]
    requester_.flush();
  else if (connection_.route != nullptr && requester_.has_output())
    scheduler_.ready_.push_back(*this);
  return posted;
}

inline const wire::Bth* const* QueuePair::on_run(const wire::Run& run, const wire::Bth* const* from) {
  const bool is_established = state_ == IBV_QPS_RTS || (state_ == IBV_QPS_RTR && established_);
  const bool responds = connection_.service == wire::Service::rc || (connection_.is_xrc() && has_responder_);
  if (!is_established || !responds || run.first.traits.service != connection_.service) [[unlikely]]
    return from;
  const wire::Bth* const* left = responder_.execute_run(run, from);
  if (!responder_.has_reply() || connection_.route == nullptr) return left;
  if (requester_.awaits_budget()) [[unlikely]]
    await_read_budget();
  scheduler_.ready_.push_back(*this);
  return left;
}

inline bool QueuePair::on_middle(const wire::Packet& packet, Time now) {
  if ((state_ != IBV_QPS_RTS && state_ != IBV_QPS_RTR) || connection_.service != wire::Service::rc ||
      packet.size != connection_.mtu())
    return false;
  if (wire::is_response(packet.traits.operation)
          ? state_ != IBV_QPS_RTS || !requester_.place_middle_response(packet, now)
          : !responder_.execute_middle(packet))
    return false;
  reschedule();
  return true;
}

inline void QueuePair::on_packet(const wire::Packet& packet, Time now) {
  if (packet.icrc == nullptr && wire::Run::may_start_with(packet) &&
      on_run({packet, {&packet.header, 1}}, &packet.header) != &packet.header)
    return;
  const bool is_request = !wire::is_response(packet.traits.operation);
  const bool accepts =
      (is_request ? has_responder_ && state_ >= IBV_QPS_RTR : state_ >= IBV_QPS_RTS) && state_ != IBV_QPS_ERR;
  if (!accepts || packet.traits.service != connection_.service) [[unlikely]]
    return on_cnp_or_drop(packet, accepts ? Stat::rx_drop_service : Stat::rx_drop_qp_state, now);
  // A reliable responder checks the ICRC itself, so that it can do so while it copies the payload.
  const bool responder_checks_icrc = is_request && connection_.reliable();
  if (!(responder_checks_icrc ? responder_.on_request(packet) : packet.icrc_ok()))
    return connection_.stats.add(Stat::rx_drop_icrc);
  if (packet.ecn_marked) [[unlikely]]
    on_ecn_mark(packet, now);
  if (!is_request)
    requester_.on_response(packet, now);
  else if (!responder_checks_icrc)
    responder_.on_unreliable(packet);
  note_first_packet();
  reschedule();
}

inline void QueuePair::note_first_packet() {
  if (state_ == IBV_QPS_RTR && connection_.service != wire::Service::ud && !std::exchange(established_, true))
    listener_.on_event(IBV_EVENT_COMM_EST);
}

// The fast path of fill(), for an RC QP that has only short messages to send. Returns false if fill() must do
// the rest.
inline bool QueuePair::fill_short(Batch& batch, Time now) {
  if (connection_.service != wire::Service::rc || responder_.has_output() ||
      !requester_.send_whole_messages(batch, now))
    return false;
  if (requester_.deadline() < expiry) set_timer(requester_.deadline());
  return true;
}

// Call this after anything that may have changed the requester or the responder. It handles failures, sets
// the timer, and puts the QP on the ready list if it has packets to send.
inline void QueuePair::reschedule() {
  if (requester_.failed() || responder_.failed() || draining_) [[unlikely]]
    on_failure_or_drain();
  if (requester_.awaits_budget()) [[unlikely]]
    await_read_budget();
  if (requester_.deadline() < expiry) set_timer(requester_.deadline());
  if (connection_.route != nullptr && (requester_.has_output() || responder_.has_output()))
    scheduler_.ready_.push_back(*this);
}

}  // namespace rdmapmd::transport
