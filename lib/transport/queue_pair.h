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

}  // namespace rdmapmd::transport
