#pragma once

#include <atomic>
#include <deque>

#include "common/group_event_queue.h"
#include "common/neighbours.h"
#include "common/service_table.h"

namespace rdmapmd {

// What the kernel would do for a card's port: it runs QP1, and either ARP (on RoCE) or QP0 (on InfiniBand),
// on QPs of the driver's own. There is one for each device, which its poll groups share.
class PortServices : NonMovable {
 public:
  virtual ~PortServices() = default;

  // Returns the next hop towards a GID that has a route. With `may_block`, a new lookup waits briefly for its
  // reply. Any thread may call it.
  virtual NeighbourRef neighbour_for(const wire::Address& gid, bool may_block) = 0;
  // See Group::neighbours(). Any thread may call it.
  virtual std::vector<std::string> neighbours() { return {}; }
  // Sends a CM MAD on QP1. Any thread may call it.
  virtual void send(const cm::Mad& mad, const wire::Address& to, const wire::Mac& next_hop) = 0;

  // Only the lead poll group calls these three. poll() handles received packets and timers, arm() asks for an
  // interrupt at the next packet, and deadline() is the time of the next timer.
  virtual void poll(Time now) = 0;
  virtual void arm() = 0;
  [[nodiscard]] virtual Time deadline() const { return Time::max(); }

  ServiceTable table;
  // CM MADs dropped on sending: there was no route, the next hop did not answer, or the queue was full.
  std::atomic<uint64_t> mads_without_neighbour = 0;
  // CM MADs dropped on receipt, because their poll group's queue was full.
  std::atomic<uint64_t> mads_not_handed_over = 0;

 protected:
  explicit PortServices(std::deque<GroupEventQueue>& event_queues) : event_queues_(event_queues) {}

  // Queues a received CM MAD for the poll group that owns its communication id or its service id. If no group
  // does, the lead group gets it and rejects it.
  void deliver(const GroupEventQueue::RxMad& received);

  std::deque<GroupEventQueue>& event_queues_;  // by slot; the lead group has slot 0
};

}  // namespace rdmapmd
