#include "verbs/biased_lock.h"

#include <thread>
#include <utility>

#include "support/membarrier.h"

namespace rdmapmd::verbs {

// try_lock() resets the streak, so the progress thread, which uses only this call, never becomes the owner of
// the bias.
bool BiasedLock::try_lock() {
  if (owner_has_lock_.load(std::memory_order_relaxed) || !mutex_.try_lock()) return false;
  streak_ = 0;
  after_mutex_locked();
  return true;
}

// Revokes the bias and waits for its owner to unlock. Then grants the bias to this thread if it has locked
// often enough in a row.
void BiasedLock::after_mutex_locked() {
  // This many locks in a row outweigh the cost of revoking the bias later.
  constexpr unsigned kBiasThreshold = 1024;
  if (biased_) {
    biased_ = false;
    membarrier_all_threads();
    while (owner_has_lock_.load(std::memory_order_acquire)) std::this_thread::yield();
  }
  held_by_mutex_ = true;
  streak_ = std::exchange(last_locker_, this_thread()) == this_thread() ? streak_ + 1 : 0;
  if (streak_ != kBiasThreshold || (bias_owner_ != nullptr && bias_owner_ != last_locker_) ||
      !register_membarrier())
    return;
  bias_owner_ = last_locker_;
  biased_ = true;
}

}  // namespace rdmapmd::verbs
