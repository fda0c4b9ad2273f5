#include "transport/alarms.h"

#include <algorithm>
#include <bit>

namespace rdmapmd::transport {

Time Alarms::start_of(int level, int64_t digit) const {
  const int shift = level * kDigitBits;
  return Time(((present_.count() >> shift & -int64_t{kSlots}) | digit) << shift);
}

void Alarms::set(Alarm& alarm, Time time) {
  alarm.unlink();
  alarm.alarm_time = time;
  if (time == kNever) return off_.push_back(alarm);
  if (time <= present_) {
    deadline_ = present_;
    return ringing_.push_back(alarm);
  }
  const int level =
      (63 - std::countl_zero(static_cast<uint64_t>(time.count() ^ present_.count()))) / kDigitBits;
  const int64_t digit = (time.count() >> level * kDigitBits) % int64_t{kSlots};
  auto& [used, slots] = levels_[static_cast<size_t>(level)];
  used |= uint64_t{1} << digit;
  slots[static_cast<size_t>(digit)].push_back(alarm);
  deadline_ = std::min(deadline_, start_of(level, digit));
}

Alarm* Alarms::ringing(Time now) {
  while (ringing_.empty()) {
    auto* const level = std::ranges::find_if(levels_, &Level::used);
    const int digit = level == levels_.end() ? 0 : std::countr_zero(level->used);
    deadline_ = level == levels_.end() ? kNever : start_of(static_cast<int>(level - levels_.begin()), digit);
    present_ = std::max(present_, std::min(now, deadline_));
    if (now < deadline_ || deadline_ == kNever) return nullptr;
    level->used &= level->used - 1;
    ringing_.take_all_of(level->slots[static_cast<size_t>(digit)]);
  }
  return &ringing_.front();
}

}  // namespace rdmapmd::transport
