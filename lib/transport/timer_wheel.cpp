#include "transport/timer_wheel.h"

#include <algorithm>
#include <bit>

namespace rdmapmd::transport {

Time TimerWheel::start_of(int level, int64_t digit) const {
  const int shift = level * kDigitBits;
  return Time(((present_.count() >> shift & -int64_t{kSlots}) | digit) << shift);
}

void TimerWheel::set(Timer& timer, Time time) {
  timer.unlink();
  timer.expiry = time;
  if (time == kNever) return off_.push_back(timer);
  if (time <= present_) {
    deadline_ = present_;
    return expired_.push_back(timer);
  }
  const int level =
      (63 - std::countl_zero(static_cast<uint64_t>(time.count() ^ present_.count()))) / kDigitBits;
  const int64_t digit = (time.count() >> level * kDigitBits) % int64_t{kSlots};
  auto& [used, slots] = levels_[static_cast<size_t>(level)];
  used |= uint64_t{1} << digit;
  slots[static_cast<size_t>(digit)].push_back(timer);
  deadline_ = std::min(deadline_, start_of(level, digit));
}

Timer* TimerWheel::expired(Time now) {
  while (expired_.empty()) {
    auto* const level = std::ranges::find_if(levels_, &Level::used);
    const int digit = level == levels_.end() ? 0 : std::countr_zero(level->used);
    deadline_ = level == levels_.end() ? kNever : start_of(static_cast<int>(level - levels_.begin()), digit);
    present_ = std::max(present_, std::min(now, deadline_));
    if (now < deadline_ || deadline_ == kNever) return nullptr;
    level->used &= level->used - 1;
    expired_.take_all_of(level->slots[static_cast<size_t>(digit)]);
  }
  return &expired_.front();
}

}  // namespace rdmapmd::transport
