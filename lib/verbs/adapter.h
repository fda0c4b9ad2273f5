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
#include "verbs/export.h"
#include "verbs/lock.h"
#include "verbs/mailbox.h"

namespace rdmapmd::verbs {

struct Context;

// What guards the poll group.
struct Guard {
  Lock lock;
  // Holding off cancellation takes two locked instructions, so data calls start to at the first
  // pthread_cancel().
  std::atomic<bool> threads_get_cancelled = false;
  std::atomic<bool> calls_hold_cancellation_off = false;  // even those that began before
};

// The process's one native device, with one poll group behind a lock, and a thread that polls it while the
// application does not. Every context shares it.
class RDMAPMD_SHARED Adapter : NonMovable {
 public:
  // The device that the environment names.
  static Result<std::shared_ptr<Adapter>> share();

  Adapter(rdmapmd_device* opened, rdmapmd_group* own_group);
  ~Adapter();

  // It must not be touched: it is the parent process's, or the program has closed its descriptors.
  [[nodiscard]] bool inherited() const { return inherited_.load(std::memory_order_relaxed); }
  // The opposite, found out afresh.
  bool usable();

  // The group, for the length of one call. A thread cannot be cancelled while it has it.
  class Call : NonMovable {
   public:
    // A short poll has found fewer completions than it asked for, so it has driven the group.
    enum class Kind : uint8_t { control, data, post, refused_post, short_poll, empty_poll };

    [[gnu::always_inline]] explicit Call(Adapter& adapter, Kind own_kind = Kind::control)
        : kind(own_kind), adapter_(adapter) {
      adapter.guard_.lock.lock();
      if (kind == Kind::control || adapter.guard_.threads_get_cancelled.load(std::memory_order_relaxed))
        whole_.emplace();
    }
    [[gnu::always_inline]] ~Call() {
      adapter_.count_call(kind);
      if (kind != Kind::post || adapter_.post_needs_more()) adapter_.after_call(kind);
      adapter_.guard_.lock.unlock();
    }

    Kind kind;

   private:
    Adapter& adapter_;
    std::optional<NoCancellation> whole_;
  };

  // The rest is for the holder of a Call. While a CQ is armed, the application is about to sleep.
  void count_armed_cqs(int change);

  rdmapmd_device* const device;
  rdmapmd_group* const group;
  // It is the software adapter, which must be told when registered pages go.
  const bool unpinned;
  std::vector<Context*> contexts;
  // One for each context, before an event is taken from the group.
  std::vector<std::unique_ptr<Mailbox<ibv_async_event>::Slot>> event_slots;
  // It must not throw.
  std::function<void(const rdmapmd_cm_event&)> on_cm_event;

 private:
  // A thread that keeps the lock with calls that do not drive the group must answer the peers itself.
  static constexpr uint32_t kMostCallsWithoutProgress = 64;

  // Only the lock's holder writes, so this needs no locked instruction.
  static void bump(std::atomic<uint64_t>& count) {
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  void count_call(Call::Kind kind) {
    if (kind != Call::Kind::empty_poll) bump(nonempty_calls_);
    last_call_was_empty_.store(kind == Call::Kind::empty_poll, std::memory_order_relaxed);
    ++calls_since_progress_;
  }
  // The rare event that a post raises can wait for the next poll, or for the thread, unless someone may be
  // asleep for it.
  [[nodiscard]] bool post_needs_more() const {
    return calls_since_progress_ > kMostCallsWithoutProgress || thread_has_prepared_ ||
           armed_cqs_.load(std::memory_order_relaxed) != 0;
  }
  void after_call(Call::Kind kind);
  bool has_event_slots();
  void deliver_events();
  void serve();
  bool application_is_polling();
  rdmapmd_wait take_turn();

  Guard& guard_;
  std::atomic<bool> inherited_ = false;
  unsigned users_ = 0;
  EventFd wake_{EFD_NONBLOCK};
  uint32_t calls_since_progress_ = 0;
  // What the thread watches. All but the last change under the lock.
  std::atomic<uint64_t> progress_calls_ = 0, nonempty_calls_ = 0;
  std::atomic<bool> last_call_was_empty_ = false;
  std::atomic<int> armed_cqs_ = 0;
  std::atomic<bool> stopping_ = false;
  uint64_t progress_calls_seen_ = 0, nonempty_calls_seen_ = 0;
  bool thread_has_prepared_ = false;  // its sleep rests on what the group said, which a call may change
  std::thread thread_;
};

}  // namespace rdmapmd::verbs
