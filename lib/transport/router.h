// The interface through which the transport asks a link for routes and learns of its back-pressure.
#pragma once

#include <cstdlib>

#include "support/list.h"
#include "transport/context.h"
#include "transport/keys.h"
#include "wire/route.h"

namespace rdmapmd::transport {

class DirectPath;
class QueuePair;

// Back-pressure from one destination. While the link cannot take packets for it, `open` is false and the QPs
// that send there wait in the list. Other QPs go on sending. Scheduler::open() ends the wait.
struct BackPressure {
  virtual ~BackPressure() = default;
  // Gives the link a chance to find room, before a QP has to wait. It returns the new value of `open`.
  virtual bool try_open(Time /*now*/) { return false; }

  bool open = true;
  List<QueuePair> waiting;
};

// The contents of an address handle.
struct Destination {
  wire::Address address;
  wire::Route::Options options;
};

// Finds routes for the QPs that have more than one: each UD WQE has its own destination, and each XRC WQE its
// own SRQ.
class Router {
 public:
  struct RouteLookup {
    const wire::Route* route;            // valid until the batch has been sent
    BackPressure* blocked_by = nullptr;  // set in place of `route` if the QP must wait
  };

  // Returns null unless the address handle belongs to `pd`.
  [[nodiscard]] virtual const Destination* destination_of(const ibv_ah& handle, PdId pd) const = 0;
  // Finds the route of a datagram to `qp`, which will be packet `index` of the batch.
  virtual RouteLookup route_to(const Destination& destination, uint32_t qp, uint32_t index, Time now) = 0;

  // Returns the back-pressure that now holds back XRC requests to this SRQ, or null.
  virtual BackPressure* back_pressure_to(const wire::Route& /*route*/, uint32_t /*srq*/, Time /*now*/) {
    return nullptr;
  }
  // Only a link that has called QueuePair::allow_direct() is asked for this.
  virtual DirectPath& direct_path(const wire::Route& /*route*/) { std::abort(); }

  // What the link knows of a peer process whose ACK is overdue. Only a shared-memory link knows anything.
  enum class PeerState : uint8_t { unknown, running, paused, exited };
  // For an XRC initiator, `srq` is the SRQ number of the oldest WQE.
  virtual PeerState state_of_peer(const wire::Route& /*route*/, uint32_t /*srq*/) {
    return PeerState::unknown;
  }
  // A QP has run out of retries for a packet with `payload_size` bytes of payload. The link may know why, and
  // then returns the cause or tells the user.
  virtual Cause on_retries_exceeded(const wire::Route& /*route*/, uint32_t /*payload_size*/) {
    return Cause::none;
  }

 protected:
  ~Router() = default;
};

}  // namespace rdmapmd::transport
