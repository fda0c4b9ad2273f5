#include "roce/frame_link.h"

namespace rdmapmd::roce {

FrameLink::FrameLink(const FrameMedium& medium, Group& group)
    : group_(group),
      stats_(group.stats.link),
      self_(medium.properties.local_addresses),
      next_hops_(
          self_, [this](const auto& frame, Time now) { return send_probe(frame, now); }, group.scheduler),
      addressing_(medium.addressing),
      cnp_dscp_(static_cast<uint8_t>(medium.properties.marking.cnp_dscp)) {}

void FrameLink::connect(Path& path, const transport::Destination& peer, uint32_t /*peer_qp*/) {
  path.set_route({self_, peer});
  path.set_cnp_dscp(cnp_dscp_);
  next_hops_.attach(path, addressing_.next_hop(peer.address));
}

transport::Router::RouteLookup FrameLink::route_to(const transport::Destination& destination, uint32_t /*qp*/,
                                                   uint32_t index, Time now) {
  Route& route = datagram_routes_[index] = {self_, destination};
  if (!destination.address.is_multicast())
    return {&route, next_hops_.direct(route, addressing_.next_hop(destination.address), now)};
  route.egress = Egress::multicast;
  route.set_next_hop(destination.address.multicast_mac());
  return {&route};
}

void FrameLink::notify_target(const wire::Packet& packet, Time now) {
  XrcTargets::Shard* part = group_.targets.find(packet.bth().destination_qp());
  if (part == nullptr) return group_.drop(packet, LinkStat::rx_drop_unknown_qp);
  if (!part->path.matches_source(packet.ip())) return group_.drop(packet, LinkStat::rx_drop_wrong_peer);
  part->target.qp.on_packet(packet, now);
}

std::optional<wire::NeighbourMessage> FrameLink::on_other(wire::FrameKind kind, const wire::Packet& packet,
                                                          std::span<const uint8_t> frame, Time now) {
  using enum wire::FrameKind;
  if (kind == discovery) {
    if (const auto message = wire::NeighbourMessage::parse(frame)) {
      next_hops_.table.update(*message, now);
      return message;
    }
    kind = view<wire::Ethernet>(frame.data()).type == wire::Ethernet::kArp ? malformed : other_protocol;
  }
  switch (kind) {
    case multicast: group_.deliver_to_members(packet, now); break;
    case other_protocol: stats_.add(LinkStat::rx_drop_other_protocol); break;
    case misaddressed: stats_.add(LinkStat::rx_drop_misaddressed); break;
    case wrong_pkey: stats_.add(LinkStat::rx_drop_pkey); break;
    default: stats_.add(LinkStat::rx_drop_malformed);
  }
  return std::nullopt;
}

}  // namespace rdmapmd::roce
