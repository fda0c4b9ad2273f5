#pragma once

#include <atomic>
#include <functional>
#include <future>

#include "traffic.h"

namespace testrdma {

// One lcore with its poll group. A poll group belongs to one thread, so the lcore also executes the control
// thread's jobs, between polls.
class Worker {
 public:
  explicit Worker(SharedDevice device) : adapter(std::move(device)) {}

  // The lcore's main loop, which runs until quit().
  void run();
  // Runs `job` on the lcore, and waits for it.
  void call(std::function<void()> job);
  void quit() {
    call([this] { quit_ = true; });
  }

  // Only a job may use these, but any thread may read the adapter's `device` and `info`.
  const Adapter adapter;
  std::unique_ptr<Traffic> traffic;
  bool busy = false;

 private:
  bool quit_ = false;
  std::mutex caller_;
  std::atomic<std::packaged_task<void()>*> job_ = nullptr;
};

}  // namespace testrdma
