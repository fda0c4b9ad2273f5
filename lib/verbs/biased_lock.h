#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "verbs/export.h"

namespace rdmapmd::verbs {

// Identifies the calling thread. A later thread may get the same value.
inline const void* this_thread() { return __builtin_thread_pointer(); }

// A biased lock: a mutex that one thread, the owner of the bias, takes with plain loads and stores. A locked
// instruction would stall until the packet that was just written had reached the peer's core. Any other
// thread takes the real mutex, and revokes the bias with membarrier(2).
class RDMAPMD_SHARED BiasedLock {
 public:
  void lock() {
    if (!lock_if_biased()) [[unlikely]]
      lock_mutex(true);
  }

  // Takes the lock if this thread owns the bias.
  [[gnu::always_inline]] bool lock_if_biased() {
    Owner* const owner = bias_.load(std::memory_order_acquire);
    if (owner == nullptr || owner->thread != this_thread()) [[unlikely]]
      return false;
    owner->has_lock.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (bias_.load(std::memory_order_relaxed) != owner) [[unlikely]] {
      owner->has_lock.store(false, std::memory_order_release);
      return false;
    }
    holder_ = owner;
    return true;
  }

  // A thread gains the bias by calling this many times in a row with `seeks_bias`.
  void lock_mutex(bool seeks_bias);
  // This never gains the bias.
  bool try_lock();

  [[gnu::always_inline]] void unlock() {
    if (holder_ != nullptr) [[likely]]
      return holder_->has_lock.store(false, std::memory_order_release);
    has_mutex_.store(false, std::memory_order_relaxed);
    mutex_.unlock();
  }

  // Only a hint, since it may change at once.
  [[nodiscard]] bool is_held() const;

 private:
  // A thread that has owned the bias. It may write `has_lock` long after it has lost the bias, so its entry
  // is never reused for another thread.
  struct Owner {
    const void* thread = nullptr;
    std::atomic<bool> has_lock = false;
  };

  void revoke_bias();
  void grant_bias();

  std::atomic<Owner*> bias_ = nullptr;
  Owner* holder_ = nullptr;  // null while the lock is held through the mutex
  std::array<Owner, 8> owners_;
  std::mutex mutex_;
  std::atomic<bool> has_mutex_ = false;
  const void* last_locker_ = nullptr;
  unsigned streak_ = 0;  // how often in a row `last_locker_` has taken the mutex again
};

}  // namespace rdmapmd::verbs
