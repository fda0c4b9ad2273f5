#include "roce/neighbours.h"

#include "roce/log.h"
#include "roce/medium.h"

namespace rdmapmd::roce {

bool Neighbours::Neighbour::given_up() const { return !mac && search.is_hopeless(); }

bool Neighbours::Neighbour::direct(Way& way) const {
  way.exit = mac ? Way::Exit::link : Way::Exit::nowhere;
  way.set_next_hop(mac.value_or(wire::Mac{}));
  return mac || given_up();
}

void Neighbours::loop_back(Way& way) const {
  way.exit = Way::Exit::loopback;
  way.set_next_hop(self_.mac);
}

void Neighbours::open_all(Neighbour& neighbour) {
  neighbour.paths.for_each([&neighbour](Path& path) {
    neighbour.direct(path);
    path.qp.set_route(&path);
  });
  scheduler_.open(neighbour.gate);
}

void Neighbours::look_for(const wire::Address& next_hop, Time now) {
  if (is_self(next_hop)) return;
  const auto [entry, added] = table_.try_emplace(next_hop);
  Neighbour& neighbour = entry->second;
  // A new connection is a reason to think that a silent host has come up.
  if (added || neighbour.given_up()) {
    neighbour.search = {};
    ask(next_hop, neighbour, now);
  }
}

void Neighbours::attach(Path& path, const wire::Address& next_hop) {
  if (is_self(next_hop)) {
    loop_back(path);
  } else {
    Neighbour& neighbour = table_.at(next_hop);
    neighbour.paths.push_back(path);
    if (!neighbour.direct(path)) return;
  }
  path.qp.set_route(&path);
}

transport::Gate* Neighbours::direct(Way& way, const wire::Address& next_hop, Time now) {
  if (is_self(next_hop)) {
    loop_back(way);
    return nullptr;
  }
  transport::Gate* closed = nullptr;
  // Short of memory the datagram has no exit, and is dropped.
  try_quietly([&] {
    const auto [entry, added] = table_.try_emplace(next_hop);
    if (added) ask(next_hop, entry->second, now);
    if (!entry->second.direct(way)) closed = &entry->second.gate;
  });
  return closed;
}

void Neighbours::learn(const wire::Discovery& message, Time now) {
  const auto entry = table_.find(message.address);
  if (entry != table_.end() && !has_resolver()) on_answer(entry->second, message.mac, now);
}

void Neighbours::on_answer(Neighbour& neighbour, const wire::Mac& mac, Time now) {
  neighbour.search.on_answer(now);
  if (std::exchange(neighbour.mac, mac) != mac) open_all(neighbour);
}

void Neighbours::set_resolver(Resolver resolver, Time now) {
  resolver_ = resolver;
  for (auto& [address, neighbour] : table_) {
    if (!neighbour.given_up()) neighbour.search = {};
    ask(address, neighbour, now);
  }
}

void Neighbours::run_timers(Time now) {
  std::erase_if(table_, [now](const auto& entry) {
    return entry.second.search.next_question() <= now && entry.second.paths.empty() &&
           entry.second.gate.waiting.empty();
  });
  deadline_ = transport::kNever;
  for (auto& [address, neighbour] : table_) {
    if (neighbour.search.next_question() <= now) ask(address, neighbour, now);
    deadline_ = std::min(deadline_, neighbour.search.next_question());
  }
  // This looks at every entry, so a large table rests for longer, and takes its timers in batches.
  constexpr Time kRestPerEntry = std::chrono::microseconds(2);
  deadline_ = std::max(deadline_, now + std::ssize(table_) * kRestPerEntry);
}

void Neighbours::ask(const wire::Address& address, Neighbour& neighbour, Time now) {
  const auto gid = std::bit_cast<ibv_gid>(address);
  if (wire::Mac mac{}; has_resolver() && resolver_.resolve(resolver_.context, &gid, mac.data()) == 0) {
    on_answer(neighbour, mac, now);
  } else if (neighbour.search.on_question(
                 now, has_resolver() || asker_.ask(wire::Discovery::question(self_, address), now))) {
    try_quietly([&] { kLog(RTE_LOG_WARNING, "the neighbour {} does not answer", to_text(address)); });
    open_all(neighbour);
  }

  deadline_ = std::min(deadline_, neighbour.search.next_question());
}

}  // namespace rdmapmd::roce
