// The adapter that lies under every ibv_context of the process.
#pragma once

#include <rdmapmd.h>

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "support/cancellation.h"
#include "support/result.h"
#include "verbs/export.h"
#include "verbs/group.h"
#include "verbs/native_api.h"
#include "verbs/placement.h"
#include "verbs/progress_thread.h"
#include "verbs/publisher.h"

namespace rdmapmd::verbs {

struct Context;

// The process's one native device, which every ibv_context shares. "Native" refers to the API of rdmapmd.h.
// The device starts with one poll group, and gets more as the program creates unrelated queues.
//
// The order of locks is: the control mutex, the registry's, a CQ's, the lead group's, another group's.
class RDMAPMD_SHARED Adapter : NonMovable {
 public:
  // Returns the process's adapter. The first user opens the device that the environment names, and the last
  // one closes it.
  static Result<std::shared_ptr<Adapter>> acquire();
  // Copies the device's description and counters to the CommandState, if this process has the device open. It
  // is safe in a signal handler.
  static void publish_now(Publisher::Reason reason);

  Adapter(rdmapmd_device* opened, rdmapmd_group* first_group);
  ~Adapter();

  // True if this process must not touch the adapter again: it was inherited through fork(), or the program
  // has closed its file descriptors. Calls then fail with EIO.
  [[nodiscard]] bool abandoned() const { return abandoned_.load(std::memory_order_relaxed); }
  // Checks whether the program has closed our file descriptors, and then returns !abandoned().
  bool usable();

  // Holds the control mutex, which libibverbs' control calls take and its data path does not. Meanwhile the
  // thread runs no signal handler, and cannot be cancelled.
  class ControlCall {
   public:
    explicit ControlCall(Adapter& adapter) : lock_(adapter.control_mutex_) {}

   private:
    std::scoped_lock<Mutex> lock_;
    NoCancellation no_cancel_;
  };

  // A group lasts as long as the adapter, so these need no lock.
  [[nodiscard]] size_t group_count() const { return group_count_.load(std::memory_order_acquire); }
  [[nodiscard]] Group& group(size_t index) const { return *groups_[index]; }
  [[nodiscard]] Group& lead() const { return group(0); }
  // Returns false if the device cannot create another poll group. The caller holds the control mutex.
  bool add_group();

  rdmapmd_device* const device;
  // True for the software adapter, which does not pin pages and must be told when registered pages are
  // unmapped.
  const bool unpinned;

 private:
  // The data path reads these, so they do not share a cache line with what other calls write.
  std::atomic<bool> abandoned_ = false;
  std::atomic<size_t> group_count_ = 1;
  std::array<std::unique_ptr<Group>, kMaxGroups> groups_;
  alignas(kCacheLine) Mutex control_mutex_;
  unsigned users_ = 0;

 public:
  Placement placement{*this};
  Publisher publisher{device};
  ProgressThread progress_thread;

  // The lead group's lock guards these two.
  std::vector<Context*> contexts;
  // librdmacm's handler of native CM events. It must not throw.
  std::function<void(rdmapmd_cm_event&)> on_cm_event;
};

}  // namespace rdmapmd::verbs
