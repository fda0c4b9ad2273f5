#pragma once

#include <array>

#include "support/list.h"
#include "transport/context.h"

namespace rdmapmd::transport {

// An entry of a TimerWheel.
struct Timer : ListNode<Timer> {
  Time expiry = kNever;
};

// A hierarchical timing wheel, whose operations take constant time and allocate nothing. A timer is filed
// under the highest base-64 digit in which its expiry differs from the present, and fires when that digit
// comes up. So it may fire early, and its owner then sets it again.
//
// That suits retransmission timers: an ACK only moves the QP's deadline, and does not touch the wheel.
class TimerWheel : NonMovable {
 public:
  // No timer fires before this.
  [[nodiscard]] Time deadline() const { return deadline_; }

  // Sets or moves a timer. With kNever it is off, but for_each() visits it until it is destroyed.
  void set(Timer& timer, Time time);
  // Returns a timer that has fired, or null. The same timer is returned until it is set again.
  Timer* expired(Time now);

  template <class Visit>
  void for_each(Visit visit) {
    expired_.for_each(visit);
    off_.for_each(visit);
    for (Level& level : levels_)
      for (List<Timer>& slot : level.slots) slot.for_each(visit);
  }

 private:
  static constexpr int kDigitBits = 6;
  static constexpr size_t kSlots = 1U << kDigitBits;

  struct Level {
    uint64_t used = 0;  // a bit for each slot that may hold timers
    std::array<List<Timer>, kSlots> slots;
  };

  [[nodiscard]] Time start_of(int level, int64_t digit) const;

  Time deadline_ = kNever;
  Time present_{};
  List<Timer> expired_, off_;
  std::array<Level, 64 / kDigitBits + 1> levels_;
};

}  // namespace rdmapmd::transport
