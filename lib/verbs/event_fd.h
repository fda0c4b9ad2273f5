#pragma once

#include <sys/eventfd.h>

#include <atomic>
#include <cstdint>

#include "support/own_fd.h"
#include "verbs/export.h"

namespace rdmapmd::verbs {

// How often the program has closed or replaced a descriptor, from 1. It is 0 if we cannot see that.
RDMAPMD_SHARED extern std::atomic<uint64_t> close_calls;
void count_close();

// An eventfd that is on the path of every event, so its mark is checked only after the program has closed
// something.
class EventFd : NonMovable {
 public:
  explicit EventFd(int flags) : fd_(mark_own_fd(eventfd(0, EFD_CLOEXEC | flags))) {}
  ~EventFd() { close_own_fd(fd_); }

  // -1 if there was none to be had.
  [[nodiscard]] int number() const { return fd_; }

  // -1 once the program has closed it.
  int get() {
    const uint64_t calls = close_calls;
    if (calls != 0 && calls == checked_at_.load(std::memory_order_relaxed)) return fd_;
    if (checked_own_fd(fd_) < 0) return -1;
    checked_at_.store(calls, std::memory_order_relaxed);
    return fd_;
  }

 private:
  const int fd_;
  std::atomic<uint64_t> checked_at_ = 0;
};

}  // namespace rdmapmd::verbs
