#pragma once

#include <sys/eventfd.h>

#include <atomic>

#include "roce/shm/file_descriptor.h"
#include "support/file.h"
#include "support/storage.h"

namespace rdmapmd::roce {

// An eventfd by which other threads end the sleep of a port's poll group.
class alignas(kCacheLine) Waker {
 public:
  [[nodiscard]] int fd() const { return event_.number(); }

  void request() { requested_ = true; }
  void cancel() { requested_.store(false, std::memory_order_relaxed); }
  void wake() const { eventfd_write(event_.get(), 1); }
  // This has no barrier, so it can miss a concurrent request(). The delay is bounded, because the first sleep
  // after a request is short.
  void wake_if_requested() {
    if (requested_.load(std::memory_order_relaxed) && requested_.exchange(false)) [[unlikely]]
      wake();
  }

 private:
  const FileDescriptor event_{checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")};
  std::atomic<bool> requested_ = false;
};

}  // namespace rdmapmd::roce
