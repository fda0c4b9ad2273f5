#pragma once

#include <map>

#include "roce/link.h"
#include "roce/path.h"

namespace rdmapmd::roce {

// One poll group's ARP table. Only its own QPs add entries, so no peer can fill it.
class Neighbours {
 public:
  Neighbours(const wire::Station& self, PortLink& link) : self_(self), link_(link) {}

  [[nodiscard]] Time deadline() const { return deadline_; }

  // Throws std::bad_alloc.
  void look_for(wire::Ipv4Address next_hop, Time now);
  // Opens the path once the next hop, which is being looked for, is found or given up on.
  void attach(Path& path, wire::Ipv4Address next_hop);
  void learn(const wire::Station& station, Time now);
  void run_timers(Time now);

 private:
  struct Neighbour {
    std::optional<wire::Mac> mac;
    uint32_t unanswered = 0;
    Time next_request{};
    List<Path> paths;

    [[nodiscard]] bool given_up() const;
    void open(Path& path) const;
    void open_all();
  };

  void ask(wire::Ipv4Address address, Neighbour& neighbour, Time now);

  const wire::Station& self_;
  PortLink& link_;
  Time deadline_ = transport::kNever;
  std::map<wire::Ipv4Address, Neighbour> table_;
};

}  // namespace rdmapmd::roce
