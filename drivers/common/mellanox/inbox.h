#pragma once

#include <sys/eventfd.h>

#include <atomic>
#include <deque>
#include <mutex>

#include "cm/agent.h"
#include "common/mellanox/base/entries.h"
#include "support/file.h"

namespace rdmapmd::mellanox {

// What the card's events are about.
class Subject {
 public:
  virtual void on_event(EventType type) = 0;

 protected:
  ~Subject() = default;
};

// What any thread leaves for one poll group.
class Inbox : Pinned {
 public:
  struct Event {
    Subject* subject;
    EventType type;
  };
  struct Letter {
    cm::Mad mad;
    wire::Address from;
  };

  void put(const Event& event) { put(events_, event, SIZE_MAX); }
  // Connection management repeats what is lost.
  void put(const Letter& letter) { put(letters_, letter, 1024); }
  // Makes the group look at all that it waits for.
  void poke() {
    news_ = true;
    eventfd_write(signal, 1);
  }

  [[nodiscard]] bool has_news() const { return news_.load(std::memory_order_relaxed); }
  void clear_news() { news_ = false; }
  std::optional<Event> next_event() { return next(events_); }
  std::optional<Letter> next_letter() { return next(letters_); }

  void forget(const Subject& subject) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(events_, [&](const Event& event) { return event.subject == &subject; });
  }

  // The group's interrupt goes here too.
  const File signal{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"};
  Usage readers;

 private:
  template <class Item>
  void put(std::deque<Item>& items, const Item& item, size_t limit) {
    const std::scoped_lock lock(mutex_);
    if (items.size() < limit) items.push_back(item);
    poke();
  }

  template <class Item>
  std::optional<Item> next(std::deque<Item>& items) {
    const std::scoped_lock lock(mutex_);
    if (items.empty()) return std::nullopt;
    const Item item = items.front();
    items.pop_front();
    return item;
  }

  std::atomic<bool> news_ = false;
  std::mutex mutex_;
  std::deque<Event> events_;
  std::deque<Letter> letters_;
};

}  // namespace rdmapmd::mellanox
