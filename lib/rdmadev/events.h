// Asynchronous events. They wait in the objects that they are about, so raising one allocates nothing.
#pragma once

#include <array>
#include <span>

#include "rdmapmd.h"
#include "support/list.h"

namespace rdmapmd {

class EventSource;

class EventQueue {
 public:
  size_t poll(std::span<rdmapmd_event> events);

 private:
  friend class EventSource;
  List<EventSource> sources_;
};

// Destroying it drops the events that are not yet handed out.
class EventSource : public ListNode<EventSource> {
 public:
  // `subject` is the event, but for its type.
  EventSource(EventQueue& queue, const rdmapmd_event& subject) : queue_(queue), subject_(subject) {}

  void raise(ibv_event_type type);

 private:
  friend class EventQueue;
  // Past this many, an event replaces the oldest of its kind, so the last one always shows the present state.
  // The array has room for 9 kinds.
  static constexpr uint8_t kRepeatLimit = 7;

  EventQueue& queue_;
  rdmapmd_event subject_;
  uint8_t count_ = 0;
  std::array<uint8_t, 2 * kRepeatLimit + 1> types_{};
};

}  // namespace rdmapmd
