#pragma once

#include "common/neighbours.h"
#include "roce/path.h"

namespace rdmapmd::roce {

// Gives a poll group's routes their next hops' MAC addresses, and holds QPs back while those are unresolved.
class NextHops {
 public:
  NextHops(const wire::LocalAddresses& self, decltype(NeighbourTable::Hooks::send) send,
           transport::Scheduler& scheduler);

  // Starts resolving the next hop of a connection. Throws std::bad_alloc.
  void resolve(const wire::Address& next_hop, Time now);
  // After resolve(). The path's QP gets its route once the next hop is resolved or has failed.
  void attach(Path& path, const wire::Address& next_hop);
  // For a datagram: completes `way`, or returns where its QP must wait.
  transport::BackPressure* direct(Route& route, const wire::Address& next_hop, Time now);

  NeighbourTable table;

 private:
  struct NextHop final : Neighbour {
    [[nodiscard]] bool in_use() const override { return !paths.empty() || !datagrams.waiting.empty(); }
    // False while it is being resolved.
    bool direct(Route& route) const;

    List<Path> paths;
    transport::BackPressure datagrams;
  };

  void loop_back(Route& route) const;
  void on_change(NextHop& next_hop);

  const wire::Mac own_mac_;
  transport::Scheduler& scheduler_;
};

}  // namespace rdmapmd::roce
