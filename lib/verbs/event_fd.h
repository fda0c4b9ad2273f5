#pragma once

#include <sys/eventfd.h>

#include <atomic>
#include <cstdint>

#include "support/own_fd.h"
#include "verbs/export.h"

namespace rdmapmd::verbs {

// Counts the calls that close or replace a file descriptor, starting from 1. It stays 0 if those calls are
// not interposed, in which case we cannot see them.
RDMAPMD_SHARED extern std::atomic<uint64_t> close_calls;
void count_close();

// An eventfd that notices when the program has closed it (see support/own_fd.h). That check is a system call,
// and every event uses the eventfd, so it is repeated only after the program has closed some descriptor.
class EventFd : NonMovable {
 public:
  explicit EventFd(int flags) : fd_(mark_own_fd(eventfd(0, EFD_CLOEXEC | flags))) {}
  ~EventFd() { close_own_fd(fd_); }

  // Returns the descriptor without checking it, or -1 if it could not be created.
  [[nodiscard]] int number() const { return fd_; }

  // Returns the descriptor, or -1 once the program has closed it.
  int get() {
    const uint64_t calls = close_calls;
    if (calls != 0 && calls == checked_at_.load(std::memory_order_relaxed)) return fd_;
    if (checked_own_fd(fd_) < 0) return -1;
    checked_at_.store(calls, std::memory_order_relaxed);
    return fd_;
  }

 private:
  const int fd_;
  std::atomic<uint64_t> checked_at_ = 0;  // the value of close_calls at the last check
};

}  // namespace rdmapmd::verbs
