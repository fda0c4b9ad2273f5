#include "support/cable.h"

#include <algorithm>

namespace rdmapmd::test {
namespace {

constexpr size_t kCaptureLimit = 1000;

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
  const bool is_main_class = frame.is_ipv4() || frame.is_roce_v1() || frame.is_infiniband();
  std::deque<Frame>& captured = is_main_class ? direction.captured : direction.captured_other;
  if (captured.size() == kCaptureLimit) captured.pop_front();
  captured.push_back(frame);

  Verdict verdict = is_main_class || carries_arp ? Verdict::pass : Verdict::lose;
  if (is_main_class && direction.filter) verdict = direction.filter(frame);
  if (verdict != Verdict::lose)
    (verdict == Verdict::pass ? direction.passed : direction.held).push_back(std::move(frame));
}

void Cable::script(Side side, std::vector<Verdict> verdicts, Verdict rest) {
  set_filter(side, [verdicts = std::move(verdicts), rest, next = size_t{0}](Frame&) mutable {
    return next < verdicts.size() ? verdicts[next++] : rest;
  });
}

void Cable::release(Side side) {
  Direction& direction = from(side);
  direction.filter = nullptr;
  std::ranges::move(std::exchange(direction.held, {}), std::back_inserter(direction.passed));
}

}  // namespace rdmapmd::test
