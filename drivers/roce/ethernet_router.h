#pragma once

#include "common/neighbours.h"
#include "roce/ethernet.h"
#include "roce/group_context.h"
#include "roce/router.h"

namespace rdmapmd::roce {

// The router of a link on Ethernet. It finds each route's destination MAC address by ARP or IPv6 neighbour
// discovery, and holds a QP back while its next hop is unresolved.
class EthernetRouter final : public Router, NonMovable {
 public:
  // Transmits an ARP or neighbour discovery frame, and returns false if the link has no room.
  using SendControl = decltype(NeighbourTable::Hooks::send);

  EthernetRouter(const EthernetMedium& medium, GroupContext& context, SendControl send);

  void resolve(Path& path, const wire::Address& peer, uint32_t peer_qp, Time now) override;
  void connect(Path& path, const transport::Destination& peer) override;
  RouteLookup route_to(const transport::Destination& destination, uint32_t qp, uint32_t index,
                       Time now) override;
  transport::Cause on_retries_exceeded(const wire::Route& route, uint32_t /*payload_size*/) override {
    return static_cast<const Route&>(route).egress == Egress::drop ? transport::Cause::no_neighbour
                                                                   : transport::Cause::none;
  }
  Result<> set_resolver(Resolver resolver, Time now) override;
  [[nodiscard]] std::vector<std::string> neighbours() const override { return neighbours_.describe(); }
  Result<> join_multicast(const wire::Address& address) override {
    return medium_.join_multicast(address.multicast_mac());
  }
  void leave_multicast(const wire::Address& address) override {
    medium_.leave_multicast(address.multicast_mac());
  }

  // If the frame is a valid ARP or neighbour discovery message, updates the neighbour table and returns it.
  std::optional<wire::NeighbourMessage> learn(wire::FrameKind kind, std::span<const uint8_t> frame, Time now);
  // Replies if the message is a request for one of the device's addresses.
  void reply(const wire::NeighbourMessage& message, Time now);

  [[nodiscard]] bool has_resolver() const { return neighbours_.has_resolver(); }
  [[nodiscard]] Time deadline() const { return neighbours_.deadline(); }
  void run_timers(Time now) {
    if (deadline() <= now) neighbours_.run_timers(now);
  }

 private:
  // A neighbour entry, with the connected QPs that use it and the UD QPs that wait for it.
  struct NextHop final : Neighbour {
    [[nodiscard]] bool in_use() const override { return !paths.empty() || !datagrams.waiting.empty(); }
    // Sets the route's MAC address and egress. Returns false while the resolution is still in progress.
    bool apply_to(Route& route) const;

    List<Path> paths;
    transport::BackPressure datagrams;
  };

  void set_loopback(Route& route) const;
  transport::BackPressure* route_unicast(Route& route, const wire::Address& next_hop, Time now);
  void on_change(NextHop& next_hop);
  bool send_probe(const wire::ControlFrame& frame, Time now);

  const EthernetMedium& medium_;
  const wire::LocalAddresses self_;
  const Addressing& addressing_;
  const uint8_t cnp_dscp_;
  GroupContext& context_;
  const SendControl send_;
  Time no_link_since_ = transport::kNever;
  NeighbourTable neighbours_;
  std::array<Route, transport::Batch::kCapacity> datagram_routes_;
};

}  // namespace rdmapmd::roce
