#include "common/neighbours.h"

#include "common/addressing.h"

namespace rdmapmd {

std::pair<NeighbourRef, bool> Neighbours::look_for(const wire::Address& next_hop, Time now) {
  if (next_hop.is_multicast()) return {std::make_shared<Neighbour>(next_hop.multicast_mac()), false};
  if (next_hop == wire::Address::of(self_.ip) || next_hop == self_.ip6)
    return {std::make_shared<Neighbour>(self_.mac), false};
  const auto [place, added] = table_.try_emplace(next_hop);
  Entry& entry = place->second;
  // New interest is a reason to think that a silent host has come up.
  if (added || entry.neighbour->state().given_up) {
    entry.search = {};
    entry.neighbour->set({});
    ask(next_hop, entry, now);
  }
  return {entry.neighbour, added};
}

// Who asks for us is about to send, and a QP takes nothing until it knows its peer's address.
void Neighbours::on_message(const wire::Discovery& message, Time now) {
  constexpr size_t kMostStrangers = 4096;
  const auto answer = message.answer(self_);
  if (answer) hooks_.send(*answer);
  if (!table_.contains(message.address) && (!answer || table_.size() >= kMostStrangers)) return;
  Entry& entry = table_[message.address];
  entry.search.on_answer(now);
  deadline_ = std::min(deadline(), entry.search.next_question());
  if (entry.neighbour->set({message.mac, true})) hooks_.on_change();
}

void Neighbours::run_timers(Time now) {
  std::erase_if(table_, [now](const auto& each) {
    return each.second.search.next_question() <= now && each.second.neighbour.use_count() == 1;
  });
  deadline_ = Time::max();
  for (auto& [address, entry] : table_) {
    if (entry.search.next_question() <= now) ask(address, entry, now);
    deadline_ = std::min(deadline(), entry.search.next_question());
  }
  // This looks at every entry, so a large table waits for longer, and takes its timers in batches.
  constexpr Time kDelayPerEntry = std::chrono::microseconds(2);
  deadline_ = std::max(deadline(), now + std::ssize(table_) * kDelayPerEntry);
}

void Neighbours::ask(const wire::Address& address, Entry& entry, Time now) {
  try_quietly([&] { hooks_.send(wire::Discovery::question(self_, address)); });
  if (entry.search.on_question(now) && !entry.neighbour->state().found) {
    try_quietly([&] { hooks_.log(RTE_LOG_WARNING, "the neighbour {} does not answer", to_text(address)); });
    entry.neighbour->set({.given_up = true});
    hooks_.on_change();
  }
  deadline_ = std::min(deadline(), entry.search.next_question());
}

}  // namespace rdmapmd
