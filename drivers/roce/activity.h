#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "support/storage.h"

namespace rdmapmd::roce {

// Shows other threads when a poll group may be touching registered memory. It costs the group two plain
// stores: whoever waits supplies the memory barrier for both, with membarrier(2).
class alignas(kCacheLine) Activity {
 public:
  class Scope : Pinned {
   public:
    explicit Scope(Activity& activity)
        : count_(activity.count_), before_(count_.load(std::memory_order_relaxed)) {
      count_.store(before_ + 1, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }
    ~Scope() { count_.store(before_ + 2, std::memory_order_release); }

   private:
    std::atomic<uint64_t>& count_;
    uint64_t before_;
  };

  // On the group's own thread.
  [[nodiscard]] bool in_call() const { return count_.load(std::memory_order_relaxed) % 2 != 0; }

  // Returns at once if the group is idle, and otherwise when its present call has ended.
  void wait_for_call() const {
    const uint64_t seen = count_.load(std::memory_order_acquire);
    while (seen % 2 != 0 && count_.load(std::memory_order_acquire) == seen) std::this_thread::yield();
  }

 private:
  std::atomic<uint64_t> count_{0};  // odd during a call
};

}  // namespace rdmapmd::roce
