#pragma once

#include <cstddef>
#include <cstdint>

#include "support/non_movable.h"

namespace rdmapmd::test {

// Injects allocation failures. While it lives, this thread's allocations from the heap and from EAL are
// numbered from 0, and fail from number `first` on. A card model's allocations are not counted.
class AllocationFaults : NonMovable {
 public:
  static constexpr uint64_t kNever = UINT64_MAX;

  // If `persistent` is false, only allocation number `first` fails.
  explicit AllocationFaults(uint64_t first, bool persistent = true);
  ~AllocationFaults();

  [[nodiscard]] bool has_fired() const { return allocations > first_; }
  bool should_fail() { return persistent_ ? allocations++ >= first_ : allocations++ == first_; }

  uint64_t allocations = 0;
  int64_t live_blocks = 0;  // heap blocks allocated, less those freed

 private:
  const uint64_t first_;
  const bool persistent_;
};

// Returns the bytes that the whole process has allocated with operator new and not yet freed.
int64_t bytes_on_heap();

}  // namespace rdmapmd::test
