#include "common/mellanox/event_router.h"

#include "wire/headers.h"

namespace rdmapmd::mellanox {
namespace {

using enum EventType;

constexpr uint64_t kAsynchronous = [] {
  uint64_t mask = 0;
  for (const EventType type : {established, drained, cq_error, qp_fatal, port_change, invalid_request,
                               access_error, srq_fatal, last_wqe, srq_limit})
    mask |= uint64_t{1} << static_cast<unsigned>(type);
  return mask;
}();

// The most that a QP raises in its life, and one each for an SRQ and a CQ, since the queue must never
// overflow.
constexpr uint64_t kEventsOfQueues = 8;

EventRouter::Name subject_of(const Eqe& event) {
  using enum EventRouter::Kind;
  const uint32_t number = event.number & wire::kQpNumberMask;
  switch (event.type) {
    case port_change: return {port, 0};
    case completion:
    case cq_error: return {cq, number};
    case srq_fatal:
    case srq_limit: return {srq, number};
    default: return {qp, number};
  }
}

}  // namespace

EventRouter::Subscription::Subscription(EventRouter& router, Name name, Inbox& inbox, Subject& subject)
    : router_(router), inbox_(inbox), tray_(subject) {
  router.route();
  const std::scoped_lock lock(router.mutex_);
  place_ = router.subscriptions_.emplace(name, this);
}

EventRouter::Subscription::~Subscription() {
  const std::scoped_lock lock(router_.mutex_);
  router_.subscriptions_.erase(place_);
  inbox_.forget(tray_);
}

EventRouter::EventRouter(Hca& hca)
    : ring_(hca, kEventsOfQueues * hca.layout.qps.entries, 0),
      mapped_(hca.commands, {Opcode::MAP_EQ, eq(), 0, kAsynchronous}, {},
              {Opcode::MAP_EQ, 1U << 31 | eq(), 0, kAsynchronous}) {}

void EventRouter::drain() {
  const std::scoped_lock lock(mutex_);
  ring_.drain([this](const Eqe& event) { tell(event); });
}

void EventRouter::tell(const Eqe& event) {
  for (auto [found, end] = subscriptions_.equal_range(subject_of(event)); found != end; ++found)
    found->second->inbox_.put(found->second->tray_, event.type);
}

void EventRouter::note_port_change() {
  const std::scoped_lock lock(mutex_);
  tell({.type = port_change});
}

void EventRouter::arm() {
  const std::scoped_lock lock(mutex_);
  ring_.arm();
}

}  // namespace rdmapmd::mellanox
