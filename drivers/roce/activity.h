#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "support/memory_fault.h"
#include "support/storage.h"

namespace rdmapmd::roce {

// Marks the calls in which a poll group may touch registered memory, like an RCU read-side critical section.
// The group pays only for two plain stores, because the waiting thread supplies the barrier with
// membarrier(2).
class alignas(kCacheLine) Activity {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  // Marks one call, for as long as it lives.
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

  // A Scope in which a fault in registered memory is also caught, and thrown as MemoryFault.
  class Access : Scope {
   public:
    explicit Access(Activity& activity) : Scope(activity) { access_scope = &activity; }
    ~Access() { access_scope = nullptr; }
  };

  // Only the group's own thread may call this.
  [[nodiscard]] bool in_call() const { return count_.load(std::memory_order_relaxed) % 2 != 0; }

  // Waits for the group's current call to end. It returns at once if the group is idle, or if this thread is
  // in that call.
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
