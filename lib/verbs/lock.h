#pragma once

#include <atomic>
#include <mutex>

#include "verbs/export.h"

namespace rdmapmd::verbs {

// A mutex that costs one favoured thread no locked instruction, which would wait for the packet that was just
// written to reach the peer's core. Any other thread first takes the favour away, with membarrier(2).
class RDMAPMD_SHARED Lock {
 public:
  void lock() {
    if (favourite_.load(std::memory_order_relaxed) == this_thread()) [[likely]] {
      favourite_inside_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (favour_stands_.load(std::memory_order_relaxed)) [[likely]]
        return;
      favourite_inside_.store(false, std::memory_order_release);
    }
    mutex_.lock();
    enter_with_mutex();
  }

  bool try_lock();

  void unlock() {
    if (!with_mutex_) [[likely]]
      return favourite_inside_.store(false, std::memory_order_release);
    with_mutex_ = false;
    mutex_.unlock();
  }

 private:
  static const void* this_thread() { return __builtin_thread_pointer(); }
  void enter_with_mutex();

  // Only one thread ever has it, so only that one writes the next.
  std::atomic<const void*> favourite_ = nullptr;
  std::atomic<bool> favourite_inside_ = false;
  std::atomic<bool> favour_stands_ = false;
  bool with_mutex_ = false;
  std::mutex mutex_;
  const void* latest_ = nullptr;
  unsigned streak_ = 0;
};

}  // namespace rdmapmd::verbs
