#pragma once

#include "roce/port/handover.h"
#include "roce/port/medium.h"
#include "roce/port/tx_queue.h"

namespace rdmapmd::roce {

// Forwards the frames that one poll group of a port handles for others. A received frame may belong to
// another group of this process, or to a joined process. Only the lead group has rings to the joined
// processes, so it also transmits their frames.
class Forwarder : NonMovable {
 public:
  Forwarder(PortMedium& medium, GroupContext& context, Handover& handover, TxQueue& tx_queue);

  [[nodiscard]] bool serves_joined() const { return joined_ != nullptr; }
  // Returns whether this group has a ring to a joined process in the slot.
  bool is_joined(uint32_t slot) { return joined_ != nullptr && joined_->has(slot); }

  // Sends a received frame towards the group in `slot`, and returns false if there is no such group. `mbuf`
  // becomes null if another group now owns it.
  bool forward(uint32_t slot, rte_mbuf*& mbuf);
  // Copies a received frame to all other groups. `from_port` is false if it came from the handover ring.
  void broadcast(const rte_mbuf& mbuf, bool from_port);

  // These two are only for a group that serves_joined().
  void poll_joined(Time now);
  Link::Wait prepare_wait() { return joined_->prepare_wait(); }

 private:
  [[nodiscard]] Egress egress_of(std::span<const uint8_t> frame) const;

  JoinedProcesses* const joined_;  // null except in the lead group of a shared port
  const PortMedium& medium_;
  Handover& handover_;
  TxQueue& tx_queue_;
  Counters<LinkStat>& stats_;
  Time next_link_check_{};
};

}  // namespace rdmapmd::roce
