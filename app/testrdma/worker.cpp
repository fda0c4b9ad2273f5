#include "worker.h"

#include <poll.h>

namespace testrdma {
namespace {

void sleep_until_due(rdmapmd_group* group) {
  constexpr int64_t kLongestNs = 1'000'000;  // so that jobs are done promptly
  rdmapmd_wait wait{};
  rdmapmd_prepare_wait(group, &wait);
  pollfd descriptor{.fd = wait.fd, .events = POLLIN};
  const timespec timeout{.tv_nsec = wait.timeout_ns < 0 ? kLongestNs : std::min(wait.timeout_ns, kLongestNs)};
  ppoll(&descriptor, 1, &timeout, nullptr);
}

}  // namespace

// Between runs the lcore sleeps, but goes on answering ARP. In a run it polls even if it has no QPs, because
// its RX queue may get the frames of others.
void Worker::run() {
  while (!quit_) {
    if (busy && traffic) {
      while (job_.load(std::memory_order_relaxed) == nullptr) traffic->step();
    } else {
      rdmapmd_progress(adapter.group.get());
      if (!busy) sleep_until_due(adapter.group.get());
    }
    if (auto* job = job_.exchange(nullptr)) std::packaged_task(std::move(*job))();
  }
}

void Worker::call(std::function<void()> job) {
  const std::scoped_lock lock(caller_);
  std::packaged_task<void()> task(std::move(job));
  std::future<void> done = task.get_future();
  job_ = &task;
  done.get();
}

}  // namespace testrdma
