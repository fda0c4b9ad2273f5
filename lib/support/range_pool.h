#pragma once

#include <map>
#include <mutex>
#include <string_view>

#include "support/non_movable.h"
#include "support/result.h"

namespace rdmapmd {

// Hands out runs of numbers, the lowest first, to any thread.
class RangePool : NonMovable {
  using Runs = std::map<uint64_t, uint64_t>;  // from start to end

 public:
  class Range : NonMovable {
   public:
    // It starts at `phase` past a multiple of `alignment`, which is a power of two. Throws Failure.
    explicit Range(RangePool& pool, uint64_t size = 1, uint64_t alignment = 1, uint64_t phase = 0)
        : pool_(pool), run_(pool.take(size, alignment, phase)) {}
    ~Range() { pool_.give_back(std::move(run_)); }

    [[nodiscard]] uint64_t start() const { return run_.key(); }

   private:
    RangePool& pool_;
    Runs::node_type run_;  // so that giving it back allocates nothing
  };

  // `what` names the numbers in the plural.
  explicit RangePool(std::string_view what) : what_(what) {}
  RangePool(std::string_view what, uint64_t start, uint64_t end) : what_(what) { add(start, end); }

  // Before any is taken.
  void add(uint64_t start, uint64_t end) {
    if (start < end) free_.emplace(start, end);
  }

 private:
  Runs::node_type take(uint64_t size, uint64_t alignment, uint64_t phase) {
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

  void give_back(Runs::node_type node) {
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
