#pragma once

#include <map>
#include <mutex>
#include <string_view>

#include "support/non_movable.h"
#include "support/result.h"

namespace rdmapmd {

// A thread-safe, first-fit allocator of ranges of numbers, such as QP numbers or MTT entries.
class RangePool : NonMovable {
  using Runs = std::map<uint64_t, uint64_t>;  // from start to end

 public:
  // An allocated range, which its destructor frees.
  class Range : NonMovable {
   public:
    // The range starts at `phase` past a multiple of `alignment`, which is a power of two. Throws Failure.
    explicit Range(RangePool& pool, uint64_t size = 1, uint64_t alignment = 1, uint64_t phase = 0)
        : pool_(pool), run_(pool.allocate(size, alignment, phase)) {}
    ~Range() { pool_.release(std::move(run_)); }

    [[nodiscard]] uint64_t start() const { return run_.key(); }

   private:
    RangePool& pool_;
    Runs::node_type run_;  // kept, so that freeing the range allocates nothing
  };

  // `what` is a plural noun for the numbers, for the error message.
  explicit RangePool(std::string_view what) : what_(what) {}
  RangePool(std::string_view what, uint64_t start, uint64_t end) : what_(what) { add(start, end); }

  // Adds [start, end) to the pool. Call this only before the first allocation.
  void add(uint64_t start, uint64_t end) {
    if (start < end) free_.emplace(start, end);
  }

 private:
  Runs::node_type allocate(uint64_t size, uint64_t alignment, uint64_t phase) {
    const std::scoped_lock lock(mutex_);
    for (auto run = free_.begin(); run != free_.end(); ++run) {
      const uint64_t start = run->first + ((phase - run->first) & (alignment - 1));
      if (start >= run->second || size > run->second - start) continue;
      Runs taken{{start, start + size}};
      add(start + size, run->second);
      run->second = start;
      if (run->first == start) free_.erase(run);
      return taken.extract(start);
    }
    throw Failure(ENOMEM, "the device has too few {} left", what_);
  }

  void release(Runs::node_type node) {
    const std::scoped_lock lock(mutex_);
    const auto run = free_.insert(std::move(node)).position;
    join_next(run);
    if (run != free_.begin()) join_next(std::prev(run));
  }

  void join_next(Runs::iterator run) {
    const auto next = std::next(run);
    if (next == free_.end() || next->first != run->second) return;
    run->second = next->second;
    free_.erase(next);
  }

  std::string_view what_;
  std::mutex mutex_;
  Runs free_;
};

}  // namespace rdmapmd
