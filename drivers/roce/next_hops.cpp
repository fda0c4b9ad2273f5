#include "roce/next_hops.h"

#include "roce/log.h"

namespace rdmapmd::roce {

NextHops::NextHops(const wire::LocalAddresses& self, decltype(NeighbourTable::Hooks::send) send,
                   transport::Scheduler& scheduler)
    : table(self, {.send = std::move(send),
                   .on_change = [this](Neighbour& changed) { on_change(static_cast<NextHop&>(changed)); },
                   .log = kLog,
                   .create = [] { return std::make_shared<NextHop>(); }}),
      own_mac_(self.mac),
      scheduler_(scheduler) {}

bool NextHops::NextHop::direct(Route& route) const {
  const auto [mac, resolved, failed] = state();
  route.egress = resolved ? Egress::link : Egress::drop;
  route.set_next_hop(mac);
  return resolved || failed;
}

void NextHops::loop_back(Route& route) const {
  route.egress = Egress::loopback;
  route.set_next_hop(own_mac_);
}

void NextHops::on_change(NextHop& next_hop) {
  next_hop.paths.for_each([&next_hop](Path& path) {
    next_hop.direct(path);
    path.qp.set_route(&path);
  });
  scheduler_.open(next_hop.datagrams);
}

void NextHops::resolve(const wire::Address& next_hop, Time now) {
  if (!table.is_local(next_hop)) table.resolve(next_hop, now);
}

void NextHops::attach(Path& path, const wire::Address& next_hop) {
  if (table.is_local(next_hop)) {
    loop_back(path);
  } else {
    auto& entry = static_cast<NextHop&>(table.at(next_hop));
    entry.paths.push_back(path);
    if (!entry.direct(path)) return;
  }
  path.qp.set_route(&path);
}

transport::BackPressure* NextHops::direct(Route& route, const wire::Address& next_hop, Time now) {
  if (table.is_local(next_hop)) {
    loop_back(route);
    return nullptr;
  }
  transport::BackPressure* blocked = nullptr;
  // Without memory for an entry the datagram gets no exit, and is dropped.
  try_quietly([&] {
    auto& entry = static_cast<NextHop&>(*table.lookup(next_hop, now).first);
    if (!entry.direct(route)) blocked = &entry.datagrams;
  });
  return blocked;
}

}  // namespace rdmapmd::roce
