#pragma once

#include <map>
#include <vector>

#include "roce/gsi_qp.h"
#include "roce/qp.h"
#include "roce/qp_table.h"
#include "roce/xrc/targets.h"

namespace rdmapmd::roce {

// Gives each packet that a poll group receives to its destination: a QP, an XRC target, QP1, or the QPs that
// are attached to a multicast address. It reads nothing below the IP header, so it serves every link.
class Demux : NonMovable {
 public:
  Demux(GroupContext& context, Router& router, GsiQp& gsi_qp, XrcTargets& xrc_targets);

  QpTable& qps() { return qps_; }
  [[nodiscard]] const QpTable& qps() const { return qps_; }
  // These implement ibv_attach_mcast() and ibv_detach_mcast().
  Result<> attach_multicast(const wire::Address& address, Qp& qp);
  void detach_multicast(const wire::Address& address, Qp& qp);

  // The packet must be for one of this group's QP or SRQ numbers, or be a MAD or an XRC request that belongs
  // to no group. `is_from_peer(path)` says whether the packet came from the other end of a connected QP's
  // path.
  template <class IsFromPeer>
  void deliver(const wire::Packet& packet, Time now, IsFromPeer is_from_peer);
  // This form is for an IP network, where the source address identifies the peer.
  void deliver(const wire::Packet& packet, Time now) {
    deliver(packet, now, [&packet](const Path& path) { return path.matches_source(packet.ip()); });
  }
  // The fast path for a run from IPv4. Delivers packets starting at `from`, and returns the first one that
  // needs the general path or is not for a QP of `slot`.
  const wire::Bth* const* deliver_run(const wire::Run& run, const wire::Bth* const* from, uint32_t slot);
  void deliver_multicast(const wire::Packet& packet, Time now);

  // Any group may be sending responses for an XRC target, so every group must get the target's CNPs.
  static bool is_xrc_target_cnp(const wire::Packet& packet) {
    return packet.traits.operation == wire::Operation::congestion_notification &&
           QpTable::slot_for(packet) == config::kXrcTargetSlot;
  }
  void deliver_xrc_target_cnp(const wire::Packet& packet, Time now);

  // Counts a packet that has no destination.
  void drop(const wire::Packet& packet, LinkStat cause);

  // A link that knows which process sent each packet tells the agent who sent a MAD, and who has exited.
  cm::Agent& cm_agent() { return gsi_qp_.agent(); }

 private:
  const wire::Bth* const* deliver_xrc_run(const wire::Run& run, const wire::Bth* const* from, uint32_t slot);
  void deliver_without_qp(const wire::Packet& packet);

  QpTable qps_;
  const uint32_t own_gsi_qp_;  // in shared memory, each group's QP1 has a number of its own
  XrcTargets& xrc_targets_;
  GsiQp& gsi_qp_;
  Router& router_;
  GroupStats& stats_;
  std::map<wire::Address, std::vector<Qp*>> multicast_qps_;
};

template <class IsFromPeer>
void Demux::deliver(const wire::Packet& packet, Time now, IsFromPeer is_from_peer) {
  if (packet.traits.has_xrceth) {
    XrcTargets::Shard* shard = xrc_targets_.find(packet.bth().destination_qp());
    if (shard == nullptr) return drop(packet, LinkStat::rx_drop_unknown_qp);
    if (!is_from_peer(shard->path)) return drop(packet, LinkStat::rx_drop_wrong_peer);
    return shard->target.on_packet(packet, now);
  }
  Qp* qp = qps_[packet.bth().destination_qp()];
  if (qp == nullptr) [[unlikely]]
    return deliver_without_qp(packet);
  if (!is_from_peer(qp->path()) && !qp->is_ud()) [[unlikely]]
    return drop(packet, LinkStat::rx_drop_wrong_peer);
  qp->on_packet(packet, now);
}

}  // namespace rdmapmd::roce
