#pragma once

#include <pthread.h>
#include <rdmapmd.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "support/pinned.h"
#include "support/result.h"
#include "verbs/export.h"
#include "verbs/lock.h"

namespace rdmapmd::verbs {

struct Context;

// What guards the poll group.
struct Guard {
  Lock lock;
  // Holding off cancellation takes two locked instructions, so it starts with the first pthread_cancel().
  bool threads_get_cancelled = false;
};

// The process's one native device, with one poll group behind a lock, and a thread that polls it while the
// application does not. Every context shares it.
class RDMAPMD_SHARED Adapter : Pinned {
 public:
  // The device that the environment names.
  static Result<std::shared_ptr<Adapter>> share();

  Adapter(rdmapmd_device* opened, rdmapmd_group* own_group);
  ~Adapter();

  // It belongs to the parent of this process, and must not be touched.
  [[nodiscard]] bool inherited() const { return inherited_; }

  // The group, for the length of one call. A thread cannot be cancelled while it has it.
  class Call : Pinned {
   public:
    enum class Kind : uint8_t { post, empty_poll, other };

    explicit Call(Adapter& adapter, Kind own_kind = Kind::other) : kind(own_kind), adapter_(adapter) {
      adapter.guard_.lock.lock();
      if (adapter.guard_.threads_get_cancelled)
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_.emplace());
    }
    ~Call() {
      adapter_.after_call(kind);
      adapter_.guard_.lock.unlock();
      if (cancel_state_) pthread_setcancelstate(*cancel_state_, nullptr);
    }

    Kind kind;

   private:
    Adapter& adapter_;
    std::optional<int> cancel_state_;
  };

  // The rest is for the holder of a Call. While a CQ is armed, the application is about to sleep.
  void count_armed_cqs(int change);

  rdmapmd_device* const device;
  rdmapmd_group* const group;
  std::vector<Context*> contexts;
  std::function<void(const rdmapmd_cm_event&)> on_cm_event;

 private:
  void after_call(Call::Kind kind);
  void deliver_events();
  void serve();
  bool application_is_polling();
  rdmapmd_wait take_turn();

  Guard& guard_;
  bool inherited_ = false;
  int wake_fd_;
  // What the thread watches. All but the last change under the lock.
  std::atomic<uint64_t> empty_polls_ = 0, other_calls_ = 0;
  std::atomic<bool> last_call_was_empty_ = false;
  std::atomic<int> armed_cqs_ = 0;
  std::atomic<bool> stopping_ = false;
  uint64_t empty_polls_seen_ = 0, other_calls_seen_ = 0;
  bool thread_has_prepared_ = false;  // its sleep rests on what the group said, which a call may change
  std::thread thread_;
};

}  // namespace rdmapmd::verbs
