#pragma once

#include <atomic>
#include <thread>

#include "verbs/event_fd.h"
#include "verbs/group.h"

namespace rdmapmd::verbs {

// The one thread that polls each of the adapter's groups while the application does not.
class ProgressThread : NonMovable {
 public:
  // Throws Failure.
  void start(Adapter& adapter);
  void stop();

  // Makes the thread check these groups again.
  void wake(GroupSet groups);
  // A write to this wakes the thread without marking any group for a check.
  EventFd& wake_fd() { return wake_fd_; }

 private:
  void run(Adapter& adapter);

  EventFd wake_fd_{EFD_NONBLOCK};
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
  alignas(kCacheLine) std::atomic<GroupSet> woken_ = 0;
};

}  // namespace rdmapmd::verbs
