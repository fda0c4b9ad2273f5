// Events on their way to the application, and its acknowledgements of them.
#pragma once

#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "support/pinned.h"

namespace rdmapmd::verbs {

// An object is not freed while the application holds an event that names it.
class Receipts {
 public:
  void owe() { add(1); }
  void pay(unsigned count) { add(-int64_t{count}); }
  void wait_until_paid() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return owed_ <= 0; });
  }

 private:
  void add(int64_t count) {
    const std::scoped_lock lock(mutex_);
    owed_ += count;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t owed_ = 0;
};

// Its descriptor counts the events, so that poll, O_NONBLOCK, signals and cancellation work as on the
// kernel's.
template <class Event>
class Mailbox : Pinned {
 public:
  Mailbox() = default;
  ~Mailbox() { close(fd_); }

  // -1 if there was none to be had.
  [[nodiscard]] int fd() const { return fd_; }

  void put(Event event, Receipts* receipts) {
    const std::scoped_lock lock(mutex_);
    letters_.push_back({std::move(event), receipts});
    eventfd_write(fd_, 1);
  }

  // Nothing, with errno set, if the wait fails.
  std::optional<Event> take() {
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): each turn lets go of the lock
    for (eventfd_t count = 0; read(fd_, &count, sizeof count) > 0;) {
      const std::scoped_lock lock(mutex_);
      if (letters_.empty()) continue;
      Letter letter = std::move(letters_.front());
      letters_.pop_front();
      if (letter.receipts != nullptr) letter.receipts->owe();
      return std::move(letter.event);
    }
    return std::nullopt;
  }

  // A reader that has taken the count of a withdrawn event just waits again.
  template <class Chosen>
  std::vector<Event> withdraw(Chosen chosen) {
    const std::scoped_lock lock(mutex_);
    std::vector<Event> withdrawn;
    std::erase_if(letters_, [&](Letter& letter) {
      if (!chosen(letter.event, letter.receipts)) return false;
      withdrawn.push_back(std::move(letter.event));
      eventfd_t count = 0;
      const iovec place{&count, sizeof count};
      std::ignore = preadv2(fd_, &place, 1, -1, RWF_NOWAIT);
      return true;
    });
    return withdrawn;
  }

  void withdraw_all_of(const Receipts& subject) {
    withdraw([&subject](const Event&, const Receipts* receipts) { return receipts == &subject; });
  }

 private:
  struct Letter {
    Event event;
    Receipts* receipts;
  };

  int fd_ = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  std::mutex mutex_;
  std::deque<Letter> letters_;
};

}  // namespace rdmapmd::verbs
