// A native poll group as the facade drives it: its lock, and the delivery of its events.
#pragma once

#include <rdmapmd.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "support/storage.h"
#include "verbs/biased_lock.h"
#include "verbs/doorbell_batcher.h"
#include "verbs/event_queue.h"
#include "verbs/export.h"
#include "verbs/signals.h"

namespace rdmapmd::verbs {

class Adapter;

// A set of the adapter's groups, with one bit for each.
using GroupSet = uint32_t;
inline constexpr size_t kMaxGroups = 32;

// The groups that this thread has called, and has not seen another thread take over.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local GroupSet groups_of_this_thread;

// Set by the first pthread_cancel(). Disabling cancellation costs two locked instructions, so data-path calls
// do it only once this is set.
RDMAPMD_SHARED extern std::atomic<bool> cancel_seen;

// The group's lock guards its native objects. Only the holder of the lead group's lock may take another's.
class RDMAPMD_SHARED Group : NonMovable {
 public:
  Group(Adapter& owner, rdmapmd_group* opened, size_t own_index);

  // Holds the group's lock for one verbs call. Meanwhile the thread runs no signal handler, and cannot be
  // cancelled. Now and then, pending events are delivered before the lock is released, and the group is
  // polled if that is overdue.
  class Call : SignalDeferral {
   public:
    // What the call did. A short poll returned fewer completions than it asked for, and an empty poll none,
    // so both have made progress on the group. `data` is any other data-path call.
    enum class Kind : uint8_t { control, post, failed_post, data, short_poll, empty_poll };

    [[gnu::always_inline]] explicit Call(Group& group, Kind own_kind = Kind::control)
        : kind(own_kind), group_(group) {
      if (!group.lock_.lock_if_biased()) [[unlikely]]
        group.lock_without_bias(own_kind);
      if (own_kind == Kind::control || cancel_seen.load(std::memory_order_relaxed)) [[unlikely]]
        cancel_state_ = set_cancel_state(PTHREAD_CANCEL_DISABLE);
      if (own_kind != Kind::post && group.doorbells_.in_run()) group.end_run(own_kind != Kind::control);
    }
    [[gnu::always_inline]] ~Call() {
      group_.count_call(kind);
      if (kind == Kind::control || kind == Kind::failed_post || --group_.calls_until_housekeeping_ == 0)
          [[unlikely]]
        group_.do_housekeeping(kind);
      group_.lock_.unlock();
      if (cancel_state_ != PTHREAD_CANCEL_DISABLE) [[unlikely]]
        set_cancel_state(cancel_state_);
    }

    Kind kind;

   private:
    Group& group_;
    int cancel_state_ = PTHREAD_CANCEL_DISABLE;
  };

  // The lead group is the device's first. It gets the port's events, and has every CM endpoint.
  [[nodiscard]] bool is_lead() const { return index == 0; }

  // Adds `change` to the number of armed CQs. While a CQ is armed, the application may be about to sleep. The
  // caller holds the lock.
  void count_armed_cqs(int change);

  // The flags for the last native post of a verbs call. The caller holds the lock.
  [[gnu::always_inline]] unsigned flags_of_last_post() { return doorbells_.defers_post() ? RDMAPMD_MORE : 0; }

  // Polls the group for a thread that a peer has woken, and delivers its events.
  void poll_for_events();

  // Processes the packets that have arrived, as a card would have by now. A QP that is about to enter ERR
  // would otherwise flush WRs that its peer has acknowledged. The caller holds the lock.
  void drain();

  // Call this after an empty poll, with no lock held. The completion that the caller waits for may need
  // progress on another group.
  void progress_other_groups() {
    const GroupSet connected = peers.load(std::memory_order_relaxed);
    if (((connected | groups_of_this_thread) & ~bit) != 0) progress_groups(adapter, connected, bit);
  }
  // Polls the `connected` groups, and now and then this thread's other groups. It skips those in `polled`,
  // and those that another thread uses.
  static void progress_groups(Adapter& adapter, GroupSet connected, GroupSet polled);

  // What the application has done with the group so far. Reading it needs no lock.
  struct Activity {
    uint64_t polls = 0;            // the calls that made progress
    uint64_t calls = 0;            // all calls but empty polls
    uint64_t calls_of_thread = 0;  // the same, summed over the groups with the same `user_`
    uint64_t arms = 0;
    bool last_call_was_empty = false;
    bool has_armed_cqs = false;
    bool thread_is_in_call = false;  // a group with the same `user_` is locked
  };
  [[nodiscard]] Activity activity() const;
  // Notes that the progress thread no longer waits on the group's descriptor, because the application polls
  // it.
  void set_unwatched() { unwatched_.store(true, std::memory_order_relaxed); }
  // Polls the group for the progress thread. Returns the descriptor and timeout to sleep on, or nothing if
  // the thread must try again soon. If the timeout exceeds `nap_ns`, the next verbs call wakes the thread. If
  // the application has left the group `unattended`, `user_` is cleared, so progress_groups() may poll it
  // from any thread.
  std::optional<rdmapmd_wait> poll_in_background(bool unattended, int64_t nap_ns);

  // Returns false if a call is in progress.
  bool is_between_calls() { return std::unique_lock(lock_, std::try_to_lock).owns_lock(); }

  Adapter& adapter;
  rdmapmd_group* const native;
  const size_t index;
  const GroupSet bit;
  // The other groups of this process to which the group's QPs have been connected.
  std::atomic<GroupSet> peers = 0;

 private:
  // Housekeeping is the work at the end of a call: delivering events, and polling if that is overdue. It
  // takes three calls into the driver, so most data-path calls leave it to a later call, or to the progress
  // thread.
  static constexpr uint32_t kHousekeepingInterval = 32;

  static int set_cancel_state(int state);
  // Only the lock's holder writes, so this needs no locked instruction.
  static void increment(std::atomic<uint64_t>& count) {
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  [[gnu::always_inline]] void count_call(Call::Kind kind) {
    if (kind == Call::Kind::short_poll || kind == Call::Kind::empty_poll) increment(polls_);
    if (kind == Call::Kind::empty_poll)
      calls_at_empty_poll_.store(calls_.load(std::memory_order_relaxed), std::memory_order_relaxed);
    else
      increment(calls_);
  }
  void lock_without_bias(Call::Kind kind);
  void end_run(bool by_poll);
  void do_housekeeping(Call::Kind kind);
  void poll_if_overdue(Call::Kind kind);
  bool reserve_event_slots();
  void deliver_events();

  // The thread that made the last data-path call, or else the first control call. Other threads read it as
  // they poll, so it does not share a cache line with what each call writes.
  std::atomic<const void*> user_ = nullptr;

  // The rest is written under the lock. Its atomics are read without the lock.
  alignas(kCacheLine) uint32_t calls_until_housekeeping_ = 1;
  std::atomic<int> armed_cqs_ = 0;
  std::atomic<uint64_t> polls_ = 0, calls_ = 0, calls_at_empty_poll_ = 0, arms_ = 0;
  DoorbellBatcher doorbells_;
  BiasedLock lock_;
  uint64_t polls_at_housekeeping_ = 0, calls_at_progress_ = 0;
  // True if the next call must wake the progress thread, because the thread chose how long to sleep from
  // state that a call can change.
  bool must_wake_thread_ = false;
  // These are allocated before an asynchronous event is taken from the group, so that its delivery cannot
  // fail.
  AsyncEventSlots event_slots_;
  std::atomic<bool> unwatched_ = false;           // written by the progress thread, without the lock
  std::atomic<uint64_t> polls_when_checked_ = 0;  // written by progress_groups(), without the lock
};

}  // namespace rdmapmd::verbs
