#include "common/neighbours.h"

#include <fmt/ranges.h>

#include "common/addressing.h"

namespace rdmapmd {
namespace {

constexpr uint32_t kQuickProbes = 20;
constexpr Time kQuickProbeInterval = std::chrono::milliseconds(100);
constexpr Time kSlowProbeInterval = std::chrono::seconds(1);
constexpr Time kReachableTime = std::chrono::seconds(30);

}  // namespace

std::pair<const std::shared_ptr<Neighbour>&, bool> NeighbourTable::lookup(const wire::Address& next_hop,
                                                                          Time now) {
  if (const auto found = entries_.find(next_hop); found != entries_.end()) return {found->second, false};
  const auto& added = entries_.emplace(next_hop, hooks_.create()).first->second;
  probe(next_hop, *added, now);
  return {added, true};
}

std::pair<NeighbourRef, bool> NeighbourTable::resolve(const wire::Address& next_hop, Time now) {
  if (next_hop.is_multicast()) return {std::make_shared<Neighbour>(next_hop.multicast_mac()), false};
  if (is_local(next_hop)) return {std::make_shared<Neighbour>(self_.mac), false};
  const auto [neighbour, is_new] = lookup(next_hop, now);
  if (neighbour->state().failed) {
    neighbour->state_ = Neighbour::State{};
    neighbour->probes_ = 0;
    probe(next_hop, *neighbour, now);
  }
  return {neighbour, is_new};
}

void NeighbourTable::update(const wire::NeighbourMessage& message, Time now) {
  const auto found = entries_.find(message.address);
  if (found != entries_.end() && !has_resolver()) on_resolved(*found->second, message.mac, now);
}

// A host that asks for our MAC is about to send. Its MAC is learned now, because a card's QP receives nothing
// until it has its peer's MAC.
void NeighbourTable::reply_and_update(const wire::NeighbourMessage& message, Time now) {
  constexpr size_t kMaxUnsolicitedEntries = 4096;
  if (const auto reply = message.reply(self_)) {
    hooks_.send(*reply, now);
    if (entries_.size() < kMaxUnsolicitedEntries && !entries_.contains(message.address))
      entries_.emplace(message.address, hooks_.create());
  }
  update(message, now);
}

void NeighbourTable::run_timers(Time now) {
  std::erase_if(entries_, [now](const auto& each) {
    return each.second->next_probe_ <= now && each.second.use_count() == 1 && !each.second->in_use();
  });
  deadline_ = Time::max();
  for (const auto& [address, neighbour] : entries_) {
    if (neighbour->next_probe_ <= now) probe(address, *neighbour, now);
    deadline_ = std::min(deadline(), neighbour->next_probe_);
  }
  // Each call scans the whole table, so a larger table is scanned less often and its timers run in batches.
  constexpr Time kDelayPerEntry = std::chrono::microseconds(2);
  deadline_ = std::max(deadline(), now + std::ssize(entries_) * kDelayPerEntry);
}

std::vector<std::string> NeighbourTable::describe() const {
  std::vector<std::string> lines;
  for (const auto& [address, neighbour] : entries_) {
    const auto [mac, resolved, failed] = neighbour->state();
    lines.push_back(
        resolved ? fmt::format("{} is at {:02x}", to_text(address), fmt::join(mac, ":"))
                 : fmt::format("{} {}", to_text(address), failed ? "does not answer" : "is being resolved"));
  }
  return lines;
}

void NeighbourTable::set_resolver(Resolver resolver, Time now) {
  resolver_ = resolver;
  for (const auto& [address, neighbour] : entries_) {
    if (!neighbour->state().failed) neighbour->probes_ = 0;
    probe(address, *neighbour, now);
  }
}

// A probe that finds the TX queue full is not counted, so that a busy port does not make a neighbour fail.
void NeighbourTable::probe(const wire::Address& address, Neighbour& neighbour, Time now) {
  bool counts = true;
  if (has_resolver()) {
    const ibv_gid gid = address.gid();
    if (wire::Mac mac{}; resolver_.resolve(resolver_.context, &gid, mac.data()) == 0)
      return on_resolved(neighbour, mac, now);
  } else {
    try_quietly([&] { counts = hooks_.send(wire::NeighbourMessage::request(self_, address), now); });
  }
  if (counts && ++neighbour.probes_ == kQuickProbes + 1 && !neighbour.state().resolved) {
    try_quietly([&] { hooks_.log(RTE_LOG_WARNING, "the neighbour {} does not answer", to_text(address)); });
    neighbour.state_ = Neighbour::State{.failed = true};
    hooks_.on_change(neighbour);
  }
  schedule(neighbour, now + (neighbour.probes_ > kQuickProbes ? kSlowProbeInterval : kQuickProbeInterval));
}

void NeighbourTable::on_resolved(Neighbour& neighbour, const wire::Mac& mac, Time now) {
  neighbour.probes_ = 0;
  schedule(neighbour, now + kReachableTime);
  const Neighbour::State next{mac, true};
  if (neighbour.state_.exchange(next) != next) hooks_.on_change(neighbour);
}

void NeighbourTable::schedule(Neighbour& neighbour, Time next_probe) {
  neighbour.next_probe_ = next_probe;
  deadline_ = std::min(deadline(), next_probe);
}

}  // namespace rdmapmd
