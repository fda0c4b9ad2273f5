#pragma once

#include <map>
#include <mutex>

#include "common/group_event_queue.h"

namespace rdmapmd {

// A card reports all its asynchronous events in one EQ, but each QP, SRQ and CQ belongs to a poll group.
// Whichever thread finds an event moves it to the queue of that group. A driver derives from this class to
// read its EQ. Any thread may use it.
class EventRouter : NonMovable {
 public:
  enum class Kind : uint8_t { qp, srq, cq, port };
  // The object that an event is about: its kind, and its QPN, SRQN or CQN. The port has number 0.
  using Key = std::pair<Kind, uint32_t>;

  // While it exists, the events of one object go to `handler`, by way of `queue`.
  class Subscription : NonMovable {
   public:
    // Subscribe before the object can raise an event. Events with this key that are still in the EQ belong to
    // a destroyed object with the same number, and are dropped.
    Subscription(EventRouter& router, Key key, GroupEventQueue& queue, HwEventHandler& handler);
    ~Subscription();

   private:
    friend class EventRouter;
    EventRouter& router_;
    std::multimap<Key, Subscription*>::iterator entry_;
    GroupEventQueue& queue_;
    GroupEventQueue::Pending pending_;
  };

  // Dispatches all that is in the EQ. The data path calls it on the driver's final class, which inlines it.
  virtual void poll() = 0;
  // Raises a port change that the card does not report itself.
  void raise_port_change();

 protected:
  ~EventRouter() = default;

  // Queues the event for each subscriber of the object with this number. The caller holds `mutex_`.
  void dispatch(HwEvent event, uint32_t number);

  std::mutex mutex_;  // the driver holds it for its EQ too

 private:
  std::multimap<Key, Subscription*> subscriptions_;  // an XRC target QP has one for each handle
};

}  // namespace rdmapmd
