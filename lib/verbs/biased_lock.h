#pragma once

#include <atomic>
#include <mutex>

#include "verbs/export.h"

namespace rdmapmd::verbs {

// A biased lock: a mutex that one thread, the owner of the bias, takes with plain loads and stores. A locked
// instruction would stall until the packet that was just written had reached the peer's core. Any other
// thread takes the real mutex, and revokes the bias with membarrier(2).
class RDMAPMD_SHARED BiasedLock {
 public:
  void lock() {
    if (bias_owner_.load(std::memory_order_relaxed) == this_thread()) [[likely]] {
      owner_has_lock_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (biased_.load(std::memory_order_relaxed)) [[likely]]
        return;
      owner_has_lock_.store(false, std::memory_order_release);
    }
    mutex_.lock();
    after_mutex_locked();
  }

  bool try_lock();

  void unlock() {
    if (!held_by_mutex_) [[likely]]
      return owner_has_lock_.store(false, std::memory_order_release);
    held_by_mutex_ = false;
    mutex_.unlock();
  }

 private:
  static const void* this_thread() { return __builtin_thread_pointer(); }
  void after_mutex_locked();

  // The owner is set once and never changes, so only one thread ever writes `owner_has_lock_`.
  std::atomic<const void*> bias_owner_ = nullptr;
  std::atomic<bool> owner_has_lock_ = false;
  std::atomic<bool> biased_ = false;  // false while the bias is revoked
  bool held_by_mutex_ = false;
  std::mutex mutex_;
  const void* last_locker_ = nullptr;
  unsigned streak_ = 0;  // how often in a row `last_locker_` has taken the mutex again
};

}  // namespace rdmapmd::verbs
