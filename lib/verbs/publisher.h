#pragma once

#include <atomic>
#include <functional>

#include "verbs/command_state.h"

namespace rdmapmd::verbs {

// Copies an open device's description and counters to the command's state. The progress thread does that
// every so often, so the data path pays nothing, and a process that is killed loses only its latest counts.
class Publisher : NonMovable {
 public:
  enum class Reason : uint8_t { read, exit };

  explicit Publisher(rdmapmd_device* device);

  // The progress thread calls this before it sleeps. Returns `timeout_ns`, shortened if it must call again.
  // If the process is exiting, `before_exit` runs before the exiting thread goes on.
  int64_t before_sleep(int64_t timeout_ns, const std::function<void()>& before_exit);
  // Publishes for the last time. The progress thread has ended.
  void finish();
  void on_port_event() { description_is_stale_ = true; }

  // False in a child of vfork(), which shares this object but not the progress thread.
  [[nodiscard]] bool is_own() const;
  // Has the progress thread publish, and waits for a limited time. The caller may be in a signal handler, so
  // it cannot do the work itself. `wake_fd` is the thread's eventfd.
  void request(Reason reason, int wake_fd);

 private:
  bool publish();

  rdmapmd_device* const device_;
  const uint64_t key_;
  const pid_t pid_;
  std::array<uint64_t, DeviceRecord::kMaxCounters> published_{};
  int64_t due_ns_ = 0;
  bool finished_ = false;
  std::atomic<bool> description_is_stale_ = true, finishing_ = false;
  std::atomic<uint64_t> requested_ = 0, served_ = 0;
};

}  // namespace rdmapmd::verbs
