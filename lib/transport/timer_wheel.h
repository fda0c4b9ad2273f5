#pragma once

#include <array>

#include "support/list.h"
#include "transport/context.h"

namespace rdmapmd::transport {

struct Timer : ListNode<Timer> {
  Time expiry = kNever;
};

// A hierarchical timing wheel, whose operations take constant time and allocate nothing. An alarm is filed
// under the highest digit in which its time differs from the present, and rings as that digit comes up. So it
// may ring early, and its owner sets it again. That suits deadlines that move on with every ACK.
class TimerWheel : NonMovable {
 public:
  // None rings before this.
  [[nodiscard]] Time deadline() const { return deadline_; }

  // It stays a member even with kNever, until it is destroyed.
  void set(Timer& timer, Time time);
  // Null if there is none. It rings until it is set again.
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
    uint64_t used = 0;  // a bit for each slot, which may have emptied since
    std::array<List<Timer>, kSlots> slots;
  };

  [[nodiscard]] Time start_of(int level, int64_t digit) const;

  Time deadline_ = kNever;
  Time present_{};
  List<Timer> expired_, off_;
  std::array<Level, 64 / kDigitBits + 1> levels_;
};

}  // namespace rdmapmd::transport
