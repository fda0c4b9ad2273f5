#pragma once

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
  xrc_srq,      // in shared memory, sends each to the poll group of the SRQ that it names
  exited_peer,  // in shared memory, drops them because the peer's process has exited
};

// This is Route's first base, so that these fields and the IPv4 headers share one cache line.
struct RouteEgress {
  Egress egress = Egress::drop;
  uint8_t peer_slot = 0;  // only in shared memory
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

// The route of a connected QP. The router lists it under its next hop, or in shared memory its peer's slot.
struct Path : Route, rdmapmd::ListNode<Path> {
  explicit Path(transport::QueuePair& owner) : qp(owner) {}

  void set_route(const roce::Route& route) { static_cast<roce::Route&>(*this) = route; }

  transport::QueuePair& qp;
  // Shared memory keeps here the mark of TxChannel::is_stalled(), a position in the ring to `marked_slot`.
  mutable uint64_t ring_mark = 0;
  mutable uint32_t marked_slot = 0;
};

}  // namespace rdmapmd::roce
