#include "verbs/biased_lock.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "support/membarrier.h"

namespace rdmapmd::verbs {

void BiasedLock::lock_mutex(bool seeks_bias) {
  // This many locks in a row outweigh the cost of revoking the bias later.
  constexpr unsigned kBiasThreshold = 1024;
  mutex_.lock();
  revoke_bias();
  streak_ = std::exchange(last_locker_, this_thread()) == this_thread() && seeks_bias ? streak_ + 1 : 0;
  if (streak_ == kBiasThreshold) grant_bias();
}

bool BiasedLock::is_held() const {
  const Owner* owner = bias_.load(std::memory_order_acquire);
  return (owner != nullptr && owner->has_lock.load(std::memory_order_relaxed)) ||
         has_mutex_.load(std::memory_order_relaxed);
}

bool BiasedLock::try_lock() {
  if (is_held() || !mutex_.try_lock()) return false;
  revoke_bias();
  streak_ = 0;
  return true;
}

// Waits until the owner of the bias has unlocked. The caller has just taken the mutex.
void BiasedLock::revoke_bias() {
  if (const Owner* owner = bias_.load(std::memory_order_relaxed)) {
    bias_ = nullptr;
    membarrier_all_threads();
    while (owner->has_lock.load(std::memory_order_acquire)) std::this_thread::yield();
  }
  holder_ = nullptr;
  has_mutex_.store(true, std::memory_order_relaxed);
}

// Once every entry of `owners_` is taken, other threads never get the bias.
void BiasedLock::grant_bias() {
  const auto owner = std::ranges::find_if(
      owners_, [](const Owner& each) { return each.thread == this_thread() || each.thread == nullptr; });
  if (owner == owners_.end() || !register_membarrier()) return;
  if (owner->thread == nullptr) owner->thread = this_thread();
  bias_ = &*owner;
}

}  // namespace rdmapmd::verbs
