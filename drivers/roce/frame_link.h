#pragma once

#include "roce/next_hops.h"
#include "roce/qp.h"

namespace rdmapmd::roce {

// A medium of Ethernet frames: a port, or another process's port.
class FrameMedium : public Medium {
 public:
  [[nodiscard]] bool owns(const wire::Address& ip) const final { return addressing.owns(ip); }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const final {
    return addressing.path_to(ip);
  }
  [[nodiscard]] Result<> check(const ibv_ah_attr& attributes) const final {
    return addressing.check(attributes);
  }

  const Addressing addressing;

 protected:
  FrameMedium(Properties known, const std::string& name, Addressing place)
      : Medium(std::move(known), name), addressing(std::move(place)) {}
};

// What its links have in common: finding the way for a frame, and sorting out those that carry no packet.
class FrameLink : public Link {
 public:
  void look_for(const wire::Address& peer, Time now) final {
    next_hops_.resolve(addressing_.next_hop(peer), now);
  }
  Result<> set_resolver(Resolver resolver, Time now) final {
    next_hops_.table.set_resolver(resolver, now);
    return {};
  }
  void connect(Path& path, const transport::Destination& peer, uint32_t peer_qp) final;
  Router::RouteLookup route_to(const transport::Destination& destination, uint32_t qp, uint32_t index,
                               Time now) final;
  // The port takes all multicast frames.
  Result<> join(const wire::Address& /*address*/) final { return {}; }
  void leave(const wire::Address& /*address*/) final {}
  uint32_t management_qp(cm::Recipient /*recipient*/) final { return wire::kGsiQp; }

 protected:
  FrameLink(const FrameMedium& medium, Group& group);

  // Sends an ARP request or a neighbour solicitation. False if there is no room.
  virtual bool send_probe(const wire::ControlFrame& frame, Time now) = 0;

  void deliver_here(const wire::Packet& packet, Time now) {
    group_.deliver(packet, now, [&packet](const Path& path) { return path.matches_source(packet.ip()); });
  }

  // Any group may be sending for an XRC target, so all get its congestion notifications.
  static bool notifies_target(const wire::Packet& packet) {
    return packet.traits.operation == wire::Operation::congestion_notification &&
           QpTable::slot_for(packet) == config::kTargetSlot;
  }
  void notify_target(const wire::Packet& packet, Time now);
  // For all but unicast RoCE. Returns what the frame says of a neighbour, if anything.
  std::optional<wire::NeighbourMessage> on_other(wire::FrameKind kind, const wire::Packet& packet,
                                                 std::span<const uint8_t> frame, Time now);

  Group& group_;
  Counters<LinkStat>& stats_;
  const wire::LocalAddresses self_;
  NextHops next_hops_;

 private:
  const Addressing& addressing_;
  const uint8_t cnp_dscp_;
  std::array<Route, transport::Batch::kCapacity> datagram_routes_;
};

}  // namespace rdmapmd::roce
