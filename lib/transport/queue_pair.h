#pragma once

#include "transport/pacer.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/scheduler.h"

namespace rdmapmd::transport {

// A requester, a responder, and the state that they share.
// The caller has checked that each state change is legal.
class QueuePair : public ListNode<QueuePair>, Timer {
 public:
  using ListNode<QueuePair>::unlink;

  struct Options {
    uint32_t number;
    PdId pd;
    SendQueue::Options send;
    // An XRC initiator has only the first of these, and a target has `domain` in place of all three.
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
  [[nodiscard]] bool initiates_xrc() const { return !takes_requests_; }
  [[nodiscard]] bool draining() const { return draining_; }
  [[nodiscard]] const Pacer& pacer() const { return pacer_; }
  [[nodiscard]] wire::Psn send_psn() const { return requester_.next_psn(); }
  [[nodiscard]] wire::Psn unacknowledged_psn() const { return requester_.unacknowledged_psn(); }
  [[nodiscard]] wire::Psn receive_psn() const { return responder_.expected_psn(); }

  // `attributes` holds all that was set so far. Throws std::bad_alloc, and then changes nothing.
  void modify(const ibv_qp_attr& attributes);
  // The QP is silent, and its timers stand still, until it has a route.
  void set_route(const wire::Route* route, BackPressure* gate = nullptr);
  // Queues a last ACK if the peer is owed one. Transmit before resetting or destroying the QP.
  void settle();
  // For an XRC target: the SRQ is about to go.
  void forget(const ReceiveQueue& srq);

  // The second reads what the first loads.
  void prefetch() const { prefetch_bytes(this, kHotBytes); }
  void prefetch_next_request() const { requester_.prefetch_next_request(); }

  // These post in order up to the first failure, and return how many they posted.
  size_t post_send(std::span<const ibv_send_wr> requests, int& error, bool all_or_none = false);
  size_t post_receive(std::span<const ibv_recv_wr> requests, int& error);

  void on_packet(const wire::Packet& packet, Time now);

 private:
  friend class Scheduler;
  friend class Target;
  // A send or a receive touches nothing after the start of the responder's log of fetches.
  static constexpr size_t kHotBytes = 5 * kCacheLine;

  void fill(Batch& batch, Time now);
  void on_timer(Time now);
  void on_fault_of(const ReceiveQueue& srq);

  void react();
  void set_timer(Time time) { scheduler_.timers_.set(*this, time); }
  void on_rare_condition();
  void enter_error();
  void remove_completions();
  void reset();
  void on_unusual(const wire::Packet& packet, Stat cause, Time now);

  // congestion.cpp
  void on_mark(const wire::Packet& packet, Time now);
  void on_notification(Time now);
  [[gnu::noinline]] void fill_congested(Batch& batch, Time now);

  ibv_qp_state state_ = IBV_QPS_RESET;
  const bool takes_requests_;
  bool established_ = false;
  bool draining_ = false;
  bool tells_of_drain_ = false;
  bool congested_ = false;  // it is paced, or has a notification to send
  bool notification_due_ = false;
  BackPressure* gate_ = nullptr;
  Scheduler& scheduler_;
  Connection connection_;
  Requester requester_;
  Responder responder_;
  Listener& listener_;
  Pacer pacer_;
  Time next_notification_{};
};

// The data path, which is inlined into its callers.

inline size_t QueuePair::post_send(std::span<const ibv_send_wr> requests, int& error, bool all_or_none) {
  size_t posted = 0;
  error = state_ >= IBV_QPS_RTS ? 0 : EINVAL;
  while (posted < requests.size() && error == 0 && (error = requester_.post(requests[posted])) == 0) ++posted;
  for (; error != 0 && all_or_none && posted != 0; --posted) requester_.retract();
  if (state_ >= IBV_QPS_SQE) [[unlikely]]
    requester_.flush();
  else if (connection_.route != nullptr && requester_.has_output())
    scheduler_.ready_.push_back(*this);
  return posted;
}

inline void QueuePair::on_packet(const wire::Packet& packet, Time now) {
  const bool request = !wire::is_response(packet.traits.operation);
  const bool listening =
      (request ? takes_requests_ && state_ >= IBV_QPS_RTR : state_ >= IBV_QPS_RTS) && state_ != IBV_QPS_ERR;
  if (!listening || packet.traits.service != connection_.service) [[unlikely]]
    return on_unusual(packet, listening ? Stat::rx_drop_service : Stat::rx_drop_qp_state, now);
  const bool checks_itself = request && connection_.reliable();
  if (!(checks_itself ? responder_.on_request(packet) : packet.icrc_ok()))
    return connection_.stats.add(Stat::rx_drop_icrc);
  if (packet.ecn_marked) [[unlikely]]
    on_mark(packet, now);
  if (!request)
    requester_.on_response(packet, now);
  else if (!checks_itself)
    responder_.on_unreliable(packet);
  if (state_ == IBV_QPS_RTR && connection_.service != wire::Service::ud && !std::exchange(established_, true))
    listener_.on_event(IBV_EVENT_COMM_EST);
  react();
}

// Responses go first: a requester that never pauses must not keep the peer waiting for its ACKs.
// They take half the turn, so that a long read leaves room for this QP's own requests.
inline void QueuePair::fill(Batch& batch, Time now) {
  if (responder_.has_output()) responder_.fill(batch, (batch.room() + 1) / 2);
  if (connection_.service == wire::Service::rc) [[likely]]
    requester_.fill(batch, now);
  else if (BackPressure* gate = connection_.is_xrc() ? requester_.fill_xrc(batch, now)
                                                     : requester_.fill_unreliably(batch, now))
    gate->waiting.push_back(*this);
  react();
}

// Acts on what the two halves have just done.
inline void QueuePair::react() {
  if (requester_.failed() || responder_.failed() || draining_) [[unlikely]]
    on_rare_condition();
  if (requester_.deadline() < expiry) set_timer(requester_.deadline());
  if (connection_.route != nullptr && (requester_.has_output() || responder_.has_output()))
    scheduler_.ready_.push_back(*this);
}

}  // namespace rdmapmd::transport
