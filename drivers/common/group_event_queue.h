// How a card's asynchronous events and CM MADs reach the poll group that they are for.
#pragma once

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <optional>

#include "cm/agent.h"
#include "rdmadev/use_count.h"
#include "support/file.h"
#include "support/list.h"

namespace rdmapmd {

// The type of an EQE, in a form that is the same for all cards.
enum class HwEvent : uint8_t {
  completion,  // an armed CQ has a new CQE
  cq_error,
  comm_est,
  sq_drained,
  qp_fatal,
  qp_req_error,
  qp_access_error,
  last_wqe,
  srq_error,
  srq_limit,
  port_change,
};

// A QP, SRQ, CQ or port that gets events. It is called in the thread of its poll group.
class HwEventHandler {
 public:
  virtual void on_event(HwEvent event) = 0;

 protected:
  ~HwEventHandler() = default;
};

// The events and CM MADs that wait for one poll group. Any thread may add to it, and the group reads it as it
// polls. It belongs to the group's slot in the device, and so outlives the group.
class GroupEventQueue : NonMovable {
 public:
  // The pending events of one handler. They have their own storage, so that queueing one allocates nothing.
  // Only port events or a faulty card can fill that storage, and further events are then dropped.
  class Pending : public ListNode<Pending> {
   public:
    explicit Pending(HwEventHandler& handler) : handler_(handler) {}

   private:
    friend class GroupEventQueue;

    HwEventHandler& handler_;
    uint8_t count_ = 0;
    std::array<HwEvent, 15> events_{};
  };
  struct Event {
    HwEventHandler* handler;
    HwEvent type;
  };
  struct RxMad {
    cm::Mad mad;
    wire::Address from;
  };

  void push(Pending& pending, HwEvent event) {
    const std::scoped_lock lock(mutex_);
    if (pending.count_ < pending.events_.size()) pending.events_[pending.count_++] = event;
    pending_.push_back(pending);
    wake();
  }
  // Returns false, and drops the MAD, if the queue is full. The peer's CM retransmits it.
  bool push(const RxMad& mad) {
    constexpr size_t kMaxQueuedMads = 1024;
    const std::scoped_lock lock(mutex_);
    const bool fits = mads_.size() < kMaxQueuedMads;
    if (fits) mads_.push_back(mad);
    wake();
    return fits;
  }
  // Wakes the group, which then reads this queue and retries all that waits for a neighbour.
  void wake() {
    has_work_ = true;
    eventfd_write(signal, 1);
  }

  [[nodiscard]] bool has_work() const { return has_work_.load(std::memory_order_relaxed); }
  void clear_work() { has_work_ = false; }
  std::optional<Event> next_event() {
    const std::scoped_lock lock(mutex_);
    if (pending_.empty()) return std::nullopt;
    Pending& pending = pending_.front();
    const Event event{&pending.handler_, pending.events_.front()};
    std::shift_left(pending.events_.begin(), pending.events_.end(), 1);
    if (--pending.count_ == 0) pending.unlink();
    return event;
  }
  std::optional<RxMad> next_mad() {
    const std::scoped_lock lock(mutex_);
    if (mads_.empty()) return std::nullopt;
    const RxMad mad = mads_.front();
    mads_.pop_front();
    return mad;
  }
  void discard(Pending& pending) {
    const std::scoped_lock lock(mutex_);
    pending.unlink();
  }

  // The eventfd that the group sleeps on. The group's MSI-X vector signals it too.
  const File signal{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"};
  // Zero while no poll group has this slot.
  UseCount readers;

 private:
  std::atomic<bool> has_work_ = false;
  std::mutex mutex_;
  List<Pending> pending_;
  std::deque<RxMad> mads_;
};

}  // namespace rdmapmd
