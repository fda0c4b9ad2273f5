#pragma once

#include "common/mellanox/inbox.h"
#include "common/neighbours.h"
#include "common/service_table.h"

namespace rdmapmd::mellanox {

// What a kernel would do for the port, with QPs of the driver's own. Any thread may use it.
class Services : NonMovable {
 public:
  virtual ~Services() = default;

  // The next hop towards an address that has a path. A new search is given a moment, if `patient`.
  virtual NeighbourRef neighbour_for(const wire::Address& gid, bool patient) = 0;
  // A letter of connection management.
  virtual void send(const cm::Mad& mad, const wire::Address& to, const wire::Mac& next_hop) = 0;

  // The rest is the lead group's.
  virtual void serve(Time now) = 0;
  virtual void arm() = 0;
  [[nodiscard]] virtual Time deadline() const { return Time::max(); }

  ServiceTable table;
  // CM messages that had no path, whose next hop did not answer, or that found too many waiting for theirs.
  std::atomic<uint64_t> mads_without_neighbour = 0;
  // CM messages that came for a poll group which had too many waiting.
  std::atomic<uint64_t> mads_not_handed_over = 0;

 protected:
  explicit Services(std::deque<Inbox>& inboxes) : inboxes_(inboxes) {}

  // What names no group goes to the lead, which refuses it.
  void deliver(const Inbox::Letter& letter) {
    const uint32_t slot = table.slot_for(cm::Recipient::of(letter.mad)).value_or(0);
    const bool exists = slot < inboxes_.size() && inboxes_[slot].readers.count() != 0;
    if (!inboxes_[exists ? slot : 0].put(letter)) ++mads_not_handed_over;
    for (size_t other = 1; cm::Recipient::needs_broadcast(letter.mad) && other < inboxes_.size(); ++other)
      if (inboxes_[other].readers.count() != 0 && !inboxes_[other].put(letter)) ++mads_not_handed_over;
  }

  std::deque<Inbox>& inboxes_;
};

}  // namespace rdmapmd::mellanox
