// A QP of lib/transport, whose receive WQEs stay in the driver's memory until a packet needs one.
#pragma once

#include <map>

#include "models/mellanox/queues.h"
#include "transport/queue_pair.h"

namespace rdmapmd::model::mellanox {

// This class knows no card's formats. Its owner posts WRs, and turns the completions and events into CQEs and
// EQEs.
class TransportQp : NonMovable {
 public:
  struct Options {
    uint32_t number, pd, receive_pd;
    wire::Service service;
    uint32_t entries, max_sge;     // of the send queue
    transport::XrcDomain* domain;  // only an XRC target has one
  };

  static transport::Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }
  static bool may_need_receive(const wire::Packet& packet) {
    return packet.traits.operation == wire::Operation::send || packet.traits.immediate;
  }

  // `stats` are those of the scheduler.
  TransportQp(transport::Scheduler& scheduler, const transport::Stats& stats, const Options& options);

  transport::QueuePair* operator->() { return &qp_; }
  const transport::QueuePair* operator->() const { return &qp_; }

  // Returns the transport's SRQ that represents all the XRC SRQs of a PD.
  transport::XrcDomain::Srq xrc_srq(uint32_t pd) { return {pd, receive_queue_of(pd), receive_cq_}; }
  // `next` is the receive WQE that the packet may consume, from a queue in `pd`. Returns true if the packet
  // consumed it. If the card's CQ is full, the message is not acknowledged.
  bool on_packet(const wire::Packet& packet, uint32_t pd, std::optional<ReceiveWqe> next, bool cq_is_full);

  std::optional<ibv_wc> poll_receive();
  std::optional<ibv_wc> poll_send();
  std::vector<ibv_event_type> take_events() { return std::exchange(events_.seen, {}); }

 private:
  struct Events final : transport::Listener {
    void on_event(ibv_event_type event) override { seen.push_back(event); }
    std::vector<ibv_event_type> seen;
  };

  transport::ReceiveQueue& receive_queue_of(uint32_t pd);

  const transport::Stats& stats_;
  Events events_;
  transport::CompletionQueue send_cq_, receive_cq_;
  // The transport's receive queues, by PD. Each holds the receive in progress and, during on_packet(), the
  // next WQE of the RQ or SRQ.
  std::map<uint32_t, transport::ReceiveQueue> receives_;
  std::optional<ibv_wc> too_short_;  // the completion of a receive that a UC message did not fit
  transport::QueuePair qp_;
};

// The EQE for an event of a QP, if it has one. An error of the CQ is left to the caller.
std::optional<Event> event_of(ibv_event_type event);

}  // namespace rdmapmd::model::mellanox
