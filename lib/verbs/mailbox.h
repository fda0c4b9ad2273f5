// Events on their way to the application, and its acknowledgements of them.
#pragma once

#include <sys/uio.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "support/list.h"
#include "verbs/event_fd.h"

namespace rdmapmd::verbs {

// A queued event is in two lists, so that destroying an object does not search the events of others.
struct OfMailbox : ListNode<OfMailbox> {};
struct OfObject : ListNode<OfObject> {};

// An object's events in one mailbox. It is not freed while the application holds one of them.
class Receipts {
 public:
  void owe() { add(1); }
  void pay(unsigned count) { add(-int64_t{count}); }
  // As in libibverbs, a thread that has to wait here can be cancelled.
  void wait_until_paid() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return owed_ <= 0; });
  }

 private:
  template <class Event>
  friend class Mailbox;

  void add(int64_t count) {
    const std::scoped_lock lock(mutex_);
    owed_ += count;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t owed_ = 0;
  List<OfObject> queued_;  // under the mailbox's mutex
};

// Its descriptor counts the events, so that poll, O_NONBLOCK, signals and cancellation work as on the
// kernel's.
template <class Event>
class Mailbox : NonMovable {
 public:
  // The memory for one event. It is allocated beforehand, where a failure can be reported.
  struct Slot : OfMailbox, OfObject {
    Event event{};
    Receipts* receipts = nullptr;
  };

  Mailbox() = default;
  ~Mailbox() {
    while (!queued_.empty()) remove(static_cast<Slot&>(queued_.front()));
  }

  // -1 if there was none to be had.
  [[nodiscard]] int fd() const { return fd_.number(); }

  // It cannot fail. This and withdraw() are for the holder of an Adapter::Call.
  void put(std::unique_ptr<Slot> filled, Receipts* receipts) {
    const std::scoped_lock lock(mutex_);
    Slot& slot = *filled.release();
    slot.receipts = receipts;
    queued_.push_back(static_cast<OfMailbox&>(slot));
    if (receipts != nullptr) receipts->queued_.push_back(static_cast<OfObject&>(slot));
    eventfd_write(fd_.get(), 1);
  }

  // Nothing, with errno set, if the wait fails.
  std::optional<Event> take() {
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): each turn lets go of the lock
    for (eventfd_t count = 0; read(fd_.get(), &count, sizeof count) > 0;) {
      const std::scoped_lock lock(mutex_);
      if (queued_.empty()) continue;
      const std::unique_ptr<Slot> slot = remove(static_cast<Slot&>(queued_.front()));
      if (slot->receipts != nullptr) slot->receipts->owe();
      return std::move(slot->event);
    }
    return std::nullopt;
  }

  // The object's oldest event, or null. A reader that has taken the count of that event just waits again.
  std::unique_ptr<Slot> withdraw(Receipts& object) {
    const std::scoped_lock lock(mutex_);
    if (object.queued_.empty()) return nullptr;
    eventfd_t count = 0;
    const iovec place{&count, sizeof count};
    std::ignore = preadv2(fd_.get(), &place, 1, -1, RWF_NOWAIT);
    return remove(static_cast<Slot&>(object.queued_.front()));
  }

  void withdraw_all_of(Receipts& object) {
    while (withdraw(object)) {
    }
  }

 private:
  static std::unique_ptr<Slot> remove(Slot& slot) {
    slot.OfMailbox::unlink();
    slot.OfObject::unlink();
    return std::unique_ptr<Slot>(&slot);
  }

  EventFd fd_{EFD_SEMAPHORE};
  std::mutex mutex_;
  List<OfMailbox> queued_;
};

}  // namespace rdmapmd::verbs
