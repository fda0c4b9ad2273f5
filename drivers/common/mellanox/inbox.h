#pragma once

#include <sys/eventfd.h>

#include <atomic>
#include <deque>
#include <mutex>

#include "cm/agent.h"
#include "common/mellanox/base/entries.h"
#include "support/file.h"
#include "support/list.h"

namespace rdmapmd::mellanox {

// What the card's events are about.
class Subject {
 public:
  virtual void on_event(EventType type) = 0;

 protected:
  ~Subject() = default;
};

// What any thread leaves for one poll group.
class Inbox : NonMovable {
 public:
  // Where one subject's events wait, so that putting one allocates nothing. Only a port, or a faulty card,
  // fills it.
  class Tray : public ListNode<Tray> {
   public:
    explicit Tray(Subject& subject) : subject_(subject) {}

   private:
    friend class Inbox;

    Subject& subject_;
    uint8_t count_ = 0;
    std::array<EventType, 15> events_{};
  };
  struct Event {
    Subject* subject;
    EventType type;
  };
  struct Letter {
    cm::Mad mad;
    wire::Address from;
  };

  void put(Tray& tray, EventType type) {
    const std::scoped_lock lock(mutex_);
    if (tray.count_ < tray.events_.size()) tray.events_[tray.count_++] = type;
    trays_.push_back(tray);
    poke();
  }
  // False if too many are waiting. Connection management repeats what is lost.
  bool put(const Letter& letter) {
    constexpr size_t kMostLetters = 1024;
    const std::scoped_lock lock(mutex_);
    const bool fits = letters_.size() < kMostLetters;
    if (fits) letters_.push_back(letter);
    poke();
    return fits;
  }
  // Makes the group look at all that it waits for.
  void poke() {
    news_ = true;
    eventfd_write(signal, 1);
  }

  [[nodiscard]] bool has_news() const { return news_.load(std::memory_order_relaxed); }
  void clear_news() { news_ = false; }
  std::optional<Event> next_event() {
    const std::scoped_lock lock(mutex_);
    if (trays_.empty()) return std::nullopt;
    Tray& tray = trays_.front();
    const Event event{&tray.subject_, tray.events_.front()};
    std::shift_left(tray.events_.begin(), tray.events_.end(), 1);
    if (--tray.count_ == 0) tray.unlink();
    return event;
  }
  std::optional<Letter> next_letter() {
    const std::scoped_lock lock(mutex_);
    if (letters_.empty()) return std::nullopt;
    const Letter letter = letters_.front();
    letters_.pop_front();
    return letter;
  }
  void forget(Tray& tray) {
    const std::scoped_lock lock(mutex_);
    tray.unlink();
  }

  // The group's interrupt goes here too.
  const File signal{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"};
  UseCount readers;

 private:
  std::atomic<bool> news_ = false;
  std::mutex mutex_;
  List<Tray> trays_;
  std::deque<Letter> letters_;
};

}  // namespace rdmapmd::mellanox
