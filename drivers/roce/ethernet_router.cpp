#include "roce/ethernet_router.h"

#include "roce/log.h"

namespace rdmapmd::roce {

EthernetRouter::EthernetRouter(const EthernetMedium& medium, GroupContext& context, SendControl send)
    : medium_(medium),
      self_(medium.local_addresses),
      addressing_(medium.addressing),
      cnp_dscp_(static_cast<uint8_t>(medium.properties.marking.cnp_dscp)),
      context_(context),
      send_(std::move(send)),
      neighbours_(self_, {.send = [this](const auto& frame, Time now) { return send_probe(frame, now); },
                          .on_change = [this](Neighbour& entry) { on_change(static_cast<NextHop&>(entry)); },
                          .log = kLog,
                          .create = [] { return std::make_shared<NextHop>(); }}) {}

// Returns whether the probe counts as a try. It does not while the link is down, since a link can take
// seconds to come up. After kLinkTimeout it counts again, so that the QPs of a port with no cable eventually
// fail.
bool EthernetRouter::send_probe(const wire::ControlFrame& frame, Time now) {
  constexpr Time kLinkTimeout = std::chrono::seconds(20);
  const bool sent = send_(frame, now), has_link = medium_.was_up();
  no_link_since_ = has_link ? transport::kNever : std::min(no_link_since_, now);
  return has_link ? sent : now - no_link_since_ > kLinkTimeout;
}

bool EthernetRouter::NextHop::apply_to(Route& route) const {
  const auto [mac, resolved, failed] = state();
  route.egress = resolved ? Egress::link : Egress::drop;
  route.set_next_hop(mac);
  return resolved || failed;
}

void EthernetRouter::set_loopback(Route& route) const {
  route.egress = Egress::loopback;
  route.set_next_hop(self_.mac);
}

void EthernetRouter::on_change(NextHop& next_hop) {
  next_hop.paths.for_each([&next_hop](Path& path) {
    next_hop.apply_to(path);
    path.qp.set_route(&path);
  });
  context_.scheduler.open(next_hop.datagrams);
}

void EthernetRouter::resolve(Path& /*path*/, const wire::Address& peer, uint32_t /*peer_qp*/, Time now) {
  const wire::Address next_hop = addressing_.next_hop(peer);
  if (!neighbours_.is_local(next_hop)) neighbours_.resolve(next_hop, now);
}

void EthernetRouter::connect(Path& path, const transport::Destination& peer) {
  path.set_route({self_, peer});
  path.set_cnp_dscp(cnp_dscp_);
  const wire::Address next_hop = addressing_.next_hop(peer.address);
  if (neighbours_.is_local(next_hop)) {
    set_loopback(path);
  } else {
    auto& entry = static_cast<NextHop&>(neighbours_.at(next_hop));
    entry.paths.push_back(path);
    if (!entry.apply_to(path)) return;
  }
  path.qp.set_route(&path);
}

Router::RouteLookup EthernetRouter::route_to(const transport::Destination& destination, uint32_t /*qp*/,
                                             uint32_t index, Time now) {
  Route& route = datagram_routes_[index] = {self_, destination};
  if (!destination.address.is_multicast())
    return {&route, route_unicast(route, addressing_.next_hop(destination.address), now)};
  route.egress = Egress::multicast;
  route.set_next_hop(destination.address.multicast_mac());
  return {&route};
}

// Completes a datagram's route, or returns the back-pressure on which its QP must wait.
transport::BackPressure* EthernetRouter::route_unicast(Route& route, const wire::Address& next_hop,
                                                       Time now) {
  if (neighbours_.is_local(next_hop)) {
    set_loopback(route);
    return nullptr;
  }
  transport::BackPressure* blocked = nullptr;
  // If there is no memory for a neighbour entry, the route keeps Egress::drop.
  try_quietly([&] {
    auto& entry = static_cast<NextHop&>(*neighbours_.lookup(next_hop, now).first);
    if (!entry.apply_to(route)) blocked = &entry.datagrams;
  });
  return blocked;
}

Result<> EthernetRouter::set_resolver(Resolver resolver, Time now) {
  neighbours_.set_resolver(resolver, now);
  return {};
}

std::optional<wire::NeighbourMessage> EthernetRouter::learn(wire::FrameKind kind,
                                                            std::span<const uint8_t> frame, Time now) {
  if (kind != wire::FrameKind::discovery) return std::nullopt;
  const auto message = wire::NeighbourMessage::parse(frame);
  if (message) neighbours_.update(*message, now);
  return message;
}

void EthernetRouter::reply(const wire::NeighbourMessage& message, Time now) {
  if (const auto frame = message.reply(self_); frame && !send_(*frame, now))
    context_.stats.link.add(LinkStat::tx_drop_port_stalled);
}

}  // namespace rdmapmd::roce
