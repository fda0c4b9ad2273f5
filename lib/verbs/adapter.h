// The adapter that lies under every ibv_context of the process, and the locking of its poll group.
#pragma once

#include <rdmapmd.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "support/cancellation.h"
#include "support/result.h"
#include "verbs/biased_lock.h"
#include "verbs/event_queue.h"
#include "verbs/export.h"
#include "verbs/native_api.h"
#include "verbs/publisher.h"

namespace rdmapmd::verbs {

struct Context;

// The lock of the poll group, and the state that keeps pthread_cancel() from ending a thread that holds it.
struct GroupLock {
  BiasedLock lock;
  // Set by the first pthread_cancel(). Disabling cancellation costs two locked instructions, so data-path
  // calls do it only once this is set.
  std::atomic<bool> cancel_seen = false;
  // Set once the calls that began before `cancel_seen` was set have had their time to return.
  std::atomic<bool> old_calls_drained = false;
};

// The process's one native device, which every ibv_context shares. "Native" refers to the API of rdmapmd.h.
// The device has one poll group behind a lock, and a progress thread that polls the group while the
// application does not.
class RDMAPMD_SHARED Adapter : NonMovable {
 public:
  // Returns the process's adapter. The first user opens the device that the environment names, and the last
  // one closes it.
  static Result<std::shared_ptr<Adapter>> acquire();
  // Brings the command's state up to date, if this process has the device open. It is safe in a signal
  // handler.
  static void publish_now(Publisher::Reason reason);

  Adapter(rdmapmd_device* opened, rdmapmd_group* own_group);
  ~Adapter();

  // True if this process must not touch the adapter again: it was inherited through fork(), or the program
  // has closed its file descriptors. Calls then fail with EIO.
  [[nodiscard]] bool abandoned() const { return abandoned_.load(std::memory_order_relaxed); }
  // Checks whether the program has closed our file descriptors, and then returns !abandoned().
  bool usable();

  // Holds the group lock for one verbs call. The thread cannot be cancelled meanwhile. Before the lock is
  // released, pending events are delivered, and the group is polled if that is overdue.
  class Call : NonMovable {
   public:
    // What the call did. A short poll returned fewer completions than it asked for, and an empty poll none,
    // so both have made progress on the group. `data` is any other data-path call.
    enum class Kind : uint8_t { control, data, post, failed_post, short_poll, empty_poll };

    [[gnu::always_inline]] explicit Call(Adapter& adapter, Kind own_kind = Kind::control)
        : kind(own_kind), adapter_(adapter) {
      adapter.group_lock_.lock.lock();
      if (kind == Kind::control || adapter.group_lock_.cancel_seen.load(std::memory_order_relaxed))
        no_cancel_.emplace();
    }
    [[gnu::always_inline]] ~Call() {
      adapter_.count_call(kind);
      if (kind != Kind::post || adapter_.post_needs_after_call()) adapter_.after_call(kind);
      adapter_.group_lock_.lock.unlock();
    }

    Kind kind;

   private:
    Adapter& adapter_;
    std::optional<NoCancellation> no_cancel_;
  };

  // Adds `change` to the number of armed CQs. While a CQ is armed, the application may be about to sleep. The
  // caller holds the group lock.
  void count_armed_cqs(int change);

  rdmapmd_device* const device;
  rdmapmd_group* const group;
  // True for the software adapter, which does not pin pages and must be told when registered pages are
  // unmapped.
  const bool unpinned;

  // The next three members are guarded by the group lock.
  std::vector<Context*> contexts;
  // Preallocated queue slots. A port event goes to every context, so there is a slot for each before an
  // asynchronous event is taken from the group.
  std::vector<std::unique_ptr<EventQueue<ibv_async_event>::Slot>> event_slots;
  // librdmacm's handler of native CM events. It must not throw.
  std::function<void(const rdmapmd_cm_event&)> on_cm_event;

 private:
  // A thread that keeps taking the lock shuts the progress thread out. After this many calls that made no
  // progress, it polls the group itself, so that peers are still answered.
  static constexpr uint32_t kMaxCallsWithoutProgress = 64;

  // Only the lock's holder writes, so this needs no locked instruction.
  static void increment(std::atomic<uint64_t>& count) {
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  void count_call(Call::Kind kind) {
    if (kind != Call::Kind::empty_poll) increment(nonempty_calls_);
    last_call_was_empty_.store(kind == Call::Kind::empty_poll, std::memory_order_relaxed);
    ++calls_since_progress_;
  }
  // A post rarely raises an event, and that event can wait for the next poll or for the progress thread. So a
  // post skips after_call(), unless progress is overdue or a thread may be asleep.
  [[nodiscard]] bool post_needs_after_call() const {
    return calls_since_progress_ > kMaxCallsWithoutProgress || must_wake_thread_ ||
           armed_cqs_.load(std::memory_order_relaxed) != 0;
  }
  void after_call(Call::Kind kind);
  bool reserve_event_slots();
  void deliver_events();
  void run_progress_thread();
  bool application_is_polling();
  rdmapmd_wait poll_group();

  GroupLock& group_lock_;
  std::atomic<bool> abandoned_ = false;
  unsigned users_ = 0;
  // Wakes the progress thread.
  EventFd wake_{EFD_NONBLOCK};
  uint32_t calls_since_progress_ = 0;
  // The progress thread reads these without the lock. All but `stopping_` are written under it.
  std::atomic<uint64_t> progress_calls_ = 0, nonempty_calls_ = 0;
  std::atomic<bool> last_call_was_empty_ = false;
  std::atomic<int> armed_cqs_ = 0;
  std::atomic<bool> stopping_ = false;
  // The counts that the progress thread saw when it last looked.
  uint64_t progress_calls_seen_ = 0, nonempty_calls_seen_ = 0;
  // True if the next call must wake the progress thread, because the thread chose how long to sleep from
  // state that a call can change.
  bool must_wake_thread_ = false;
  Publisher publisher_{device};
  std::thread thread_;
};

}  // namespace rdmapmd::verbs
