#pragma once

#include "common/neighbours.h"
#include "cxgb4/base/offload.h"

namespace rdmapmd::cxgb4 {

// An entry of the card's L2 table, which follows what is known of a next hop.
struct Route {
  Route(Hca& hca, NeighbourRef next_hop) : index(hca.routes), neighbour(std::move(next_hop)) {}

  const Number index;
  const NeighbourRef neighbour;
  wire::Mac written{};
  std::atomic<bool> is_ready = false;
};

// What a kernel would do for the port: ARP, neighbour discovery, and refusing TCP that is not offloaded. Any
// thread may use it.
class Network : NonMovable {
 public:
  // `on_change` is called when a route may have become ready or hopeless, or has a new deadline.
  Network(Hca& hca, Port& port, Control& control, std::function<void()> on_change);

  // For an address that has a path. Throws Failure.
  std::shared_ptr<const Route> route_to(const wire::Address& address);

  // The rest is the lead group's.
  void serve(Time now) {
    if (arrivals_.has_news() || deadline() <= now) [[unlikely]]
      work();
  }
  void arm();
  [[nodiscard]] Time deadline() const { return neighbours_.deadline(); }

 private:
  void work();
  void on_frame(std::span<const uint8_t> frame);
  void send(const wire::ControlFrame& frame);
  void refresh_routes();

  Hca& hca_;
  const Port& port_;
  Control& control_;
  std::function<void()> on_change_;
  const wire::LocalAddresses self_;
  const Clock clock_ = Clock::of_eal();
  std::mutex mutex_;
  IngressQueue arrivals_;
  EgressQueue departures_;
  Undo stop_port_;
  NeighbourTable neighbours_;
  std::map<wire::Address, std::weak_ptr<Route>> routes_;
};

}  // namespace rdmapmd::cxgb4
