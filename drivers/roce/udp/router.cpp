#include "roce/udp/router.h"

#include <sys/epoll.h>

namespace rdmapmd::roce {

Route UdpRouter::socket_route(transport::Destination destination) const {
  destination.options.source_port = transmitter_.source_port(!destination.address.is_ipv4());
  Route route(settings_.local_addresses({}), destination);
  route.egress = Egress::socket;
  return route;
}

void UdpRouter::resolve(Path& path, const wire::Address& peer, uint32_t peer_qp, Time now) {
  if (settings_.owns(peer)) local_.resolve(path, peer, peer_qp, now);
}

void UdpRouter::connect(Path& path, const transport::Destination& peer) {
  if (settings_.owns(peer.address)) return local_.connect(path, peer);
  path.set_route(socket_route(peer));
  path.qp.set_loss_rate(transport::LossRate::usual);
  path.qp.set_route(&path);
}

transport::Router::RouteLookup UdpRouter::route_to(const transport::Destination& destination, uint32_t qp,
                                                   uint32_t index, Time now) {
  if (settings_.owns(destination.address)) return local_.route_to(destination, qp, index, now);
  return {&(datagram_routes_[index] = socket_route(destination))};
}

transport::BackPressure* UdpRouter::back_pressure_to(const wire::Route& route, uint32_t srq, Time now) {
  return is_remote(route) ? nullptr : local_.back_pressure_to(route, srq, now);
}

transport::Router::PeerState UdpRouter::state_of_peer(const wire::Route& route, uint32_t srq) {
  if (!is_remote(route)) return local_.state_of_peer(route, srq);
  transmitter_.read_errors(route.ip().is_v6());
  return diagnosis_.has_refused(route.ip().destination()) ? PeerState::exited : PeerState::unknown;
}

transport::Cause UdpRouter::on_retries_exceeded(const wire::Route& route, uint32_t payload_size) {
  if (is_remote(route)) diagnosis_.on_retries_exceeded(route.ip().destination(), payload_size);
  return transport::Cause::none;
}

uint32_t UdpRouter::gsi_qp_for(const wire::Address& gid, cm::Recipient recipient) {
  return settings_.owns(gid) ? local_.gsi_qp_for(gid, recipient) : wire::kGsiQp;
}

// The CM asks this whenever a MAD is due to be sent again.
bool UdpRouter::is_paused(const wire::Address& gid, const cm::Recipient& recipient, uint64_t& mark) {
  if (settings_.owns(gid)) return local_.is_paused(gid, recipient, mark);
  transmitter_.read_errors(!gid.is_ipv4());
  diagnosis_.on_unanswered_mad(gid);
  return false;
}

// The kernel gives each member's socket a copy, also of what this host sends.
Result<> UdpRouter::join_multicast(const wire::Address& address) {
  RDMAPMD_TRY(settings_.path_to(address));
  return attempt([&] {
    const bool v4 = address.is_ipv4();
    const cm::SocketAddress group{address, wire::kRocePort, settings_.interface_index};
    const int level = v4 ? IPPROTO_IP : IPPROTO_IPV6;
    std::map<wire::Address, RxSocket> joined;
    RxSocket& socket = joined.try_emplace(address, address).first->second;
    set_option(socket.descriptor, SOL_SOCKET, SO_BINDTOIFINDEX, settings_.interface_index,
               "choose an interface");
    checked(bind_to(socket.descriptor, group) ? 0 : -1, "bind UDP port 4791 of the multicast group");
    set_option(socket.descriptor, level, MCAST_JOIN_GROUP,
               group_req{settings_.interface_index, group.to_storage()}, "join the multicast group");
    epoll_event event{.events = EPOLLIN, .data = {.ptr = &socket}};
    checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.descriptor.get(), &event), "watch a socket");
    multicast_.merge(joined);
  });
}

}  // namespace rdmapmd::roce
