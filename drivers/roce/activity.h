#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "support/memory_fault.h"
#include "support/storage.h"

namespace rdmapmd::roce {

// Shows other threads when a poll group may be touching registered memory. It costs the group only plain
// stores: whoever waits supplies the memory barrier, with membarrier(2).
class alignas(kCacheLine) Activity {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  class Scope : NonMovable {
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

  // A poll group's call, in which a fault in registered memory is caught.
  class Access : Scope {
   public:
    explicit Access(Activity& activity) : Scope(activity) { access_scope = &activity; }
    ~Access() { access_scope = nullptr; }
  };

  // On the group's own thread.
  [[nodiscard]] bool in_call() const { return count_.load(std::memory_order_relaxed) % 2 != 0; }

  // Returns at once if the group is idle or this thread runs it, and otherwise when its present call has
  // ended.
  void wait_for_call(Deadline deadline = Deadline::max()) const {
    const uint64_t seen = access_scope == this ? 0 : count_.load(std::memory_order_acquire);
    while (seen % 2 != 0 && count_.load(std::memory_order_acquire) == seen &&
           Deadline::clock::now() < deadline)
      std::this_thread::yield();
  }

 private:
  std::atomic<uint64_t> count_{0};  // odd during a call
};

}  // namespace rdmapmd::roce
