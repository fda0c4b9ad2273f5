#pragma once

#include <cstddef>
#include <cstdint>

#include "support/non_movable.h"

namespace rdmapmd::test {

// While it lives, this thread's allocations from the heap and from EAL fail, from the `first` on. Those of a
// card's model do not count.
class Shortage : NonMovable {
 public:
  static constexpr uint64_t kNever = UINT64_MAX;

  // Unless it `lasts`, only the first fails.
  explicit Shortage(uint64_t first, bool lasts = true);
  ~Shortage();

  [[nodiscard]] bool was_met() const { return asked > first_; }
  bool refuses() { return lasts_ ? asked++ >= first_ : asked++ == first_; }

  uint64_t asked = 0;
  int64_t kept = 0;  // blocks of the heap

 private:
  const uint64_t first_;
  const bool lasts_;
};

// Of the whole process.
int64_t bytes_on_heap();

}  // namespace rdmapmd::test
