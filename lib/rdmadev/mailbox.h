#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "support/storage.h"

namespace rdmapmd {

class Group;

// A queue of jobs that any thread can post, and that a poll group's own thread runs as it polls. The mailbox
// may outlive its group, and then drops new jobs. A job that throws is dropped too.
class alignas(kCacheLine) Mailbox : NonMovable {
 public:
  using Job = std::function<void(Group&)>;

  explicit Mailbox(Group& owner) : owner_(&owner) {}

  [[nodiscard]] size_t waiting() const { return waiting_.load(); }
  void post(Job job);

  // Runs the queued jobs. Only the group's thread may call this, or close().
  void run() {
    if (waiting_.load(std::memory_order_relaxed) != 0) [[unlikely]]
      run_waiting();
  }
  void close();

 private:
  void run_waiting();

  std::atomic<size_t> waiting_ = 0;
  std::mutex mutex_;
  Group* owner_;
  std::vector<Job> jobs_;
};

}  // namespace rdmapmd
