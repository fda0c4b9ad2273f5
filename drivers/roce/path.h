#pragma once

#include <memory>

#include "support/list.h"
#include "transport/queue_pair.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// A port that accepts no frame for this long is treated as down: its packets are dropped, so that QPs can
// time out. Shared memory drops only datagrams, so that one stopped peer cannot block a UD QP.
inline constexpr transport::Time kStallLimit = std::chrono::milliseconds(500);

// What a link does with the packets of a route.
enum class Egress : uint8_t {
  drop,         // the route is not set, or its next hop is unresolved
  link,         // sends them to the peer
  loopback,     // returns them to this device
  multicast,    // sends them to the members of a multicast group
  datagram,     // in shared memory, sends them to the peer of a DatagramRoute
  xrc_srq,      // in shared memory, sends each to the poll group of the SRQ that it names
  exited_peer,  // in shared memory, drops them because the peer's process has exited
  socket,       // on the udp device, sends them to another host
};

// This is Route's first base, so that the egress and the IPv4 headers share one cache line.
struct RouteEgress {
  Egress egress = Egress::drop;
};

// The prebuilt headers for a destination, and how the link reaches it. Every TxPacket points to one of these.
struct Route : RouteEgress, wire::Route {
  Route() = default;
  Route(const wire::LocalAddresses& from, const transport::Destination& to)
      : wire::Route(from, to.address, to.options) {}
};

inline const Route& route_of(const wire::TxPacket& packet) {
  return static_cast<const Route&>(*packet.route);
}

// The route of a connected QP. The router lists it under its next hop, or in shared memory its peer.
struct Path : Route, rdmapmd::ListNode<Path> {
  // What a link keeps for one connection. Only shared memory has any.
  class LinkState : rdmapmd::NonMovable {
   public:
    virtual ~LinkState() = default;
    // The QP has these attributes, and is in a state that can receive.
    virtual void on_modified(const ibv_qp_attr& attributes) = 0;
    virtual void on_error_state() = 0;
    // Advances the QP's expected PSN past the peer's direct transfers.
    virtual void catch_up() = 0;
  };

  explicit Path(transport::QueuePair& owner) : qp(owner) {}

  void set_route(const roce::Route& route) { static_cast<roce::Route&>(*this) = route; }

  transport::QueuePair& qp;
  std::unique_ptr<LinkState> link_state;
};

}  // namespace rdmapmd::roce
