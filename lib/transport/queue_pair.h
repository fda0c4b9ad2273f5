#pragma once

#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/scheduler.h"

namespace rdmapmd::transport {

// A reliable connection's end: a requester, a responder, and the state that they share.
// The caller has checked that each state change is legal.
class QueuePair : public Link<QueuePair> {
 public:
  struct Options {
    uint32_t number;
    PdId pd;
    SendQueue::Options send;
    CompletionQueue& send_cq;
    CompletionQueue& receive_cq;
    ReceiveQueue& receives;
    Listener& listener;
  };

  QueuePair(Scheduler& scheduler, const Options& options);
  ~QueuePair();

  [[nodiscard]] ibv_qp_state state() const { return state_; }
  [[nodiscard]] wire::Psn send_psn() const { return requester_.next_psn(); }
  [[nodiscard]] wire::Psn receive_psn() const { return responder_.expected_psn(); }

  // `attributes` holds all that was set so far. Throws std::bad_alloc, and then changes nothing.
  void modify(const ibv_qp_attr& attributes);
  // The QP is silent, and its timers stand still, until it has a route.
  void set_route(const wire::Route* route);
  // Queues a last ACK if the peer is owed one. Transmit before resetting or destroying the QP.
  void settle();

  // These post in order up to the first failure, and return how many they posted.
  size_t post_send(std::span<const ibv_send_wr> requests, int& error);
  size_t post_receive(std::span<const ibv_recv_wr> requests, int& error);

  void on_packet(const wire::Packet& packet, Time now);

 private:
  friend class Scheduler;
  void fill(Batch& batch, Time now);
  void on_alarm(Time now);
  void on_fault_of(const ReceiveQueue& srq);

  void react();
  void set_alarm(Time time);
  void enter_error();
  void reset();

  ibv_qp_state state_ = IBV_QPS_RESET;
  bool established_ = false;
  Time alarm_time_ = kNever;
  Scheduler& scheduler_;
  Connection connection_;
  Requester requester_;
  Responder responder_;
  Scheduler::Alarms::iterator alarm_;
  Listener& listener_;
};

// The data path, which is inlined into its callers.

inline size_t QueuePair::post_send(std::span<const ibv_send_wr> requests, int& error) {
  size_t posted = 0;
  error = state_ == IBV_QPS_RTS || state_ == IBV_QPS_ERR ? 0 : EINVAL;
  while (posted < requests.size() && error == 0 && (error = requester_.post(requests[posted])) == 0) ++posted;
  if (state_ == IBV_QPS_ERR) [[unlikely]]
    requester_.flush();
  else if (connection_.route != nullptr && requester_.has_output())
    scheduler_.ready_.push_back(*this);
  return posted;
}

inline void QueuePair::on_packet(const wire::Packet& packet, Time now) {
  const wire::Operation operation = packet.traits.operation;
  const bool request = !wire::is_response(operation);
  const bool listening = state_ == IBV_QPS_RTS || (state_ == IBV_QPS_RTR && request);
  if (!listening || operation == wire::Operation::other_service) [[unlikely]] {
    const Stat cause = listening ? Stat::rx_drop_service : Stat::rx_drop_qp_state;
    return connection_.stats.add(packet.intact() ? cause : Stat::rx_drop_icrc);
  }
  if (!(request ? responder_.on_request(packet) : packet.intact()))
    return connection_.stats.add(Stat::rx_drop_icrc);
  if (!request) requester_.on_response(packet, now);
  if (state_ == IBV_QPS_RTR && !std::exchange(established_, true)) listener_.on_event(IBV_EVENT_COMM_EST);
  react();
}

// Responses go first: a requester that never pauses must not keep the peer waiting for its ACKs.
inline void QueuePair::fill(Batch& batch, Time now) {
  if (responder_.has_output()) responder_.fill(batch);
  requester_.fill(batch, now);
  react();
}

// Acts on what the two halves have just done.
inline void QueuePair::react() {
  if (requester_.failed() || responder_.failed()) [[unlikely]]
    enter_error();
  if (requester_.deadline() < alarm_time_) set_alarm(requester_.deadline());
  if (connection_.route != nullptr && (requester_.has_output() || responder_.has_output()))
    scheduler_.ready_.push_back(*this);
}

}  // namespace rdmapmd::transport
