#include "verbs/lock.h"

#include <thread>
#include <utility>

#include "support/membarrier.h"

namespace rdmapmd::verbs {

// The progress thread, which only tries, earns no favour.
bool Lock::try_lock() {
  if (favourite_inside_.load(std::memory_order_relaxed) || !mutex_.try_lock()) return false;
  streak_ = 0;
  enter_with_mutex();
  return true;
}

void Lock::enter_with_mutex() {
  // Enough calls to pay for taking the favour away again.
  constexpr unsigned kEarningStreak = 1024;
  if (favour_stands_) {
    favour_stands_ = false;
    membarrier_all_threads();
    while (favourite_inside_.load(std::memory_order_acquire)) std::this_thread::yield();
  }
  with_mutex_ = true;
  streak_ = std::exchange(latest_, this_thread()) == this_thread() ? streak_ + 1 : 0;
  if (streak_ != kEarningStreak || (favourite_ != nullptr && favourite_ != latest_) || !register_membarrier())
    return;
  favourite_ = latest_;
  favour_stands_ = true;
}

}  // namespace rdmapmd::verbs
