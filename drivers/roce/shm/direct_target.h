#pragma once

#include <mutex>

#include "roce/activity.h"
#include "roce/shm/device_area.h"
#include "roce/shm/directory.h"
#include "roce/stats.h"

namespace rdmapmd::roce {

// The side of direct transfers that owns the memory. It makes sure that no peer touches memory after its
// access has been revoked, and never waits for a peer that is stopped or dead. Any thread may use it.
//
// A peer's transfer is one system call, which the kernel runs in order: it sets the hazard's `begun`, touches
// the hazard's guard page, copies, and sets `ended`. If a hazard is held for long, we protect its guard page,
// so that a call which has not passed it fails. We then wait only for a call that has begun and not ended,
// and a signal cannot stop a thread within the call.
//
// The area is at a random address. So the call also fails at once in any other process that gets our pid, and
// in the new program after exec.
class DirectTarget : NonMovable {
 public:
  using Deadline = Activity::Deadline;

  DirectTarget(const Directory& directory, DeviceArea& area) : directory_(directory), area_(area) {
    area.one = 1;
  }

  // Call this after a key has lost any right. It allocates nothing if there is a deadline.
  void on_keys_revoked(Deadline deadline);
  // Returns once each transfer that has begun has ended, or can no longer touch memory.
  void wait_for_transfers(Deadline deadline = Deadline::max());
  // Makes revoked hazards usable again, once their holders have released them or died.
  void restore_hazards();

  // Adds the traffic that peers have moved themselves.
  void count(Counters<LinkStat>& stats) const;

 private:
  [[nodiscard]] std::span<Hazard> hazards_in_use() const {
    return std::span(area_.hazards).first(std::min(area_.hazards_used.load(), DeviceArea::kHazards));
  }
  [[nodiscard]] bool protect_guard(uint32_t index, int rights) const;
  [[nodiscard]] bool has_left_call(const Hazard& hazard, pid_t holder) const;
  void revoke(uint32_t index, Hazard::State held, Deadline deadline);

  const Directory& directory_;
  DeviceArea& area_;
  const unsigned fork_generation_ = fork_generation();
  std::mutex mutex_;                     // for revoking and restoring
  std::atomic<uint64_t> protected_ = 0;  // a bit for each hazard whose guard page is protected
  std::atomic<uint64_t> harmless_ = 0;   // the subset whose holders can no longer touch memory
};

}  // namespace rdmapmd::roce
