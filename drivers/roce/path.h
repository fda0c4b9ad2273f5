#pragma once

#include "support/list.h"
#include "transport/queue_pair.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// A port that takes nothing for this long is as good as a cut cable. Dropping its packets lets QPs time out.
// In shared memory only datagrams are dropped, so that one paused peer does not hold up a UD QP's others.
inline constexpr transport::Time kStallLimit = std::chrono::milliseconds(500);

struct Departure {
  enum class Exit : uint8_t { nowhere, link, loopback, multicast, srq, exited_peer };

  Exit egress = Exit::nowhere;
  uint8_t slot = 0;  // of the peer, in shared memory
};

// A route, and what a link needs beside it. Every packet's route is one of these. In this order, IPv4 uses
// one cache line.
struct Route : Departure, wire::Route {
  Route() = default;
  Route(const wire::LocalAddresses& from, const transport::Destination& to)
      : wire::Route(from, to.address, to.options) {}
};

inline const Route& route_of(const wire::TxPacket& packet) { return static_cast<const Route&>(*packet.route); }

// A connected QP's way to its peer. It is in the list of its next hop, or of its peer's slot.
struct Path : Route, rdmapmd::ListNode<Path> {
  explicit Path(transport::QueuePair& owner) : qp(owner) {}

  void set_route(const Route& route) { static_cast<Route&>(*this) = route; }

  transport::QueuePair& qp;
  // In shared memory, for Outbound::is_stalled(): a position in the ring to `marked_slot`.
  mutable uint64_t ring_mark = 0;
  mutable uint32_t marked_slot = 0;
};

}  // namespace rdmapmd::roce
