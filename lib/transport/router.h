// What the transport needs of a link.
#pragma once

#include "support/list.h"
#include "transport/context.h"
#include "transport/keys.h"
#include "wire/route.h"

namespace rdmapmd::transport {

class QueuePair;

// Holds back the QPs that send to one place, while the link cannot take their packets. The others go on.
struct BackPressure {
  bool open = true;
  List<QueuePair> waiting;
};

struct Destination {
  wire::Address address;
  wire::Route::Options options;
};

// Datagrams have a destination each, and XRC requests an SRQ.
class Router {
 public:
  struct RouteLookup {
    const wire::Route* route;        // good until the batch is sent
    BackPressure* closed = nullptr;  // in its place
  };

  // Null unless the handle is of `pd`.
  [[nodiscard]] virtual const Destination* destination_of(const ibv_ah& handle, PdId pd) const = 0;
  // For packet `index` of a batch.
  virtual RouteLookup route_to(const Destination& destination, uint32_t qp, uint32_t index, Time now) = 0;

  // The gate that holds back requests to an SRQ, if there is one and it is closed.
  virtual BackPressure* back_pressure_to(uint32_t /*srq*/) { return nullptr; }

  // What the link knows of a peer whose ACK is overdue. A network knows nothing, and shared memory does.
  enum class PeerState : uint8_t { unknown, running, paused, exited };
  // `srq` is that of an XRC initiator's oldest request.
  virtual PeerState state_of_peer(const wire::Route& /*route*/, uint32_t /*srq*/) {
    return PeerState::unknown;
  }

 protected:
  ~Router() = default;
};

}  // namespace rdmapmd::transport
