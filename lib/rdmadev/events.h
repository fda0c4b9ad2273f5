// Asynchronous events. Each is stored in the object that it is about, so raising one allocates nothing.
#pragma once

#include <array>
#include <span>

#include "rdmapmd.h"
#include "support/list.h"

namespace rdmapmd {

class EventSource;

// A poll group's queue of asynchronous events: a list of the sources that have any.
class EventQueue {
 public:
  size_t poll(std::span<rdmapmd_event> events);

 private:
  friend class EventSource;
  List<EventSource> sources_;
};

// The queued events of one CQ, SRQ, QP or port. Destroying the source drops them.
class EventSource : public ListNode<EventSource> {
 public:
  // `subject` gives the element and the context of all the source's events.
  EventSource(EventQueue& queue, const rdmapmd_event& subject) : queue_(queue), subject_(subject) {}

  void raise(ibv_event_type type);
  [[nodiscard]] void* context() const { return subject_.context; }

 private:
  friend class EventQueue;
  // Once this many are queued, a new event replaces the oldest of the same type, so the last event always
  // shows the present state. The array has room for 9 different types.
  static constexpr uint8_t kRepeatLimit = 7;

  EventQueue& queue_;
  rdmapmd_event subject_;
  uint8_t count_ = 0;
  std::array<uint8_t, 2 * kRepeatLimit + 1> types_{};
};

}  // namespace rdmapmd
