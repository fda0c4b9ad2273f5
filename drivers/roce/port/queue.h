#pragma once

#include "common/clock.h"
#include "rdmadev/driver.h"
#include "roce/path.h"
#include "roce/port/port.h"
#include "roce/stats.h"
#include "transport/connection.h"
#include "wire/discovery.h"

namespace rdmapmd::roce {

// One poll group's queues on the port: mbufs in, and mbufs out.
class PortQueue : Pinned {
 public:
  PortQueue(const Port& port, uint16_t queue, const Settings& settings, Counters<LinkStat>& stats,
            const Tap& tap);
  ~PortQueue();

  // A burst from the port and the inbox, each mbuf in one piece. They are the caller's until release().
  std::span<rte_mbuf*> receive();
  // Null entries were handed over.
  void release(std::span<rte_mbuf*> mbufs);
  // Gives an mbuf to another group, if that has room.
  bool hand_over(rte_mbuf* mbuf, uint32_t queue);
  void hand_over_copy(const rte_mbuf& mbuf, uint32_t queue);

  bool can_send(Time now) {
    return (!backlogged() || push_backlog(now)) && (spares_ == kSpares || restock());
  }
  void send(std::span<const wire::Outgoing> packets, Time now);
  bool send(const wire::Discovery::Frame& frame, Time now);

  // A frame that was made elsewhere joins the backlog, which can_send() then pushes.
  bool can_forward(Time now) {
    return (spares_ != 0 && to_port_.count + to_self_.count < kSpares) || can_send(now);
  }
  void forward(std::span<const uint8_t> frame, Way::Exit exit);

  [[nodiscard]] bool backlogged() const { return (to_port_.count | to_self_.count) != 0; }

 private:
  static constexpr uint32_t kSpares = transport::Batch::kCapacity;

  // A batch, and room for discovery beside it.
  struct Backlog {
    uint32_t count = 0;
    std::array<rte_mbuf*, size_t{2} * kSpares> mbufs{};

    void remove_first(uint32_t sent);
    void clear();
  };

  bool push_backlog(Time now);
  bool restock();
  uint32_t untag(uint32_t count);
  void queue_for_port(rte_mbuf* mbuf);
  void show(const rte_mbuf& mbuf) const;
  void send_elsewhere(rte_mbuf* mbuf, Way::Exit exit);

  const Port& port_;
  const uint16_t port_id_;
  const uint16_t queue_;
  const uint16_t vlan_;
  const Tap& tap_;
  rte_mempool& pool_;
  rte_ring& inbox_;
  const wire::IcrcKernel& icrc_;
  Counters<LinkStat>& stats_;
  Time stalled_since_ = transport::kNever;
  uint32_t spares_ = 0;
  std::array<rte_mbuf*, kSpares> spare_{};
  std::array<rte_mbuf*, size_t{2} * config::kBurst> received_{};
  Backlog to_port_;
  Backlog to_self_;
};

}  // namespace rdmapmd::roce
