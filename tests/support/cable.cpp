#include "support/cable.h"

#include <algorithm>

namespace rdmapmd::test {
namespace {

constexpr size_t kLogSize = 1000;

}  // namespace

void Cable::pump() {
  for (size_t source = 0; source < plugs_.size(); ++source) {
    Direction& direction = directions_.at(source);
    while (auto bytes = plugs_.at(source)->take()) carry(direction, {std::move(*bytes)});
    while (!direction.passed.empty() && plugs_.at(1 - source)->give(direction.passed.front().bytes))
      direction.passed.pop_front();
  }
}

void Cable::carry(Direction& direction, Frame frame) const {
  const bool judged = frame.is_ipv4() || frame.is_roce_v1() || frame.is_infiniband();
  std::deque<Frame>& log = judged ? direction.log : direction.arp;
  if (log.size() == kLogSize) log.pop_front();
  log.push_back(frame);

  Fate fate = judged || carries_arp ? Fate::pass : Fate::lose;
  if (judged && direction.judge) fate = direction.judge(frame);
  if (fate != Fate::lose)
    (fate == Fate::pass ? direction.passed : direction.held).push_back(std::move(frame));
}

void Cable::script(Side side, std::vector<Fate> fates, Fate rest) {
  judge(side, [fates = std::move(fates), rest, next = size_t{0}](Frame&) mutable {
    return next < fates.size() ? fates[next++] : rest;
  });
}

void Cable::release(Side side) {
  Direction& direction = from(side);
  direction.judge = nullptr;
  std::ranges::move(std::exchange(direction.held, {}), std::back_inserter(direction.passed));
}

}  // namespace rdmapmd::test
