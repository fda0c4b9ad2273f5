#include "common/event_router.h"

namespace rdmapmd {
namespace {

EventRouter::Key event_key(HwEvent event, uint32_t number) {
  using Kind = EventRouter::Kind;
  switch (event) {
    case HwEvent::port_change: return {Kind::port, 0};
    case HwEvent::completion:
    case HwEvent::cq_error: return {Kind::cq, number};
    case HwEvent::srq_error:
    case HwEvent::srq_limit: return {Kind::srq, number};
    default: return {Kind::qp, number};
  }
}

}  // namespace

EventRouter::Subscription::Subscription(EventRouter& router, Key key, GroupEventQueue& queue,
                                        HwEventHandler& handler)
    : router_(router), queue_(queue), pending_(handler) {
  router.poll();
  const std::scoped_lock lock(router.mutex_);
  entry_ = router.subscriptions_.emplace(key, this);
}

EventRouter::Subscription::~Subscription() {
  const std::scoped_lock lock(router_.mutex_);
  router_.subscriptions_.erase(entry_);
  queue_.discard(pending_);
}

void EventRouter::dispatch(HwEvent event, uint32_t number) {
  for (auto [found, end] = subscriptions_.equal_range(event_key(event, number)); found != end; ++found)
    found->second->queue_.push(found->second->pending_, event);
}

void EventRouter::raise_port_change() {
  const std::scoped_lock lock(mutex_);
  dispatch(HwEvent::port_change, 0);
}

}  // namespace rdmapmd
