#include "common/mellanox/group.h"

#include "common/mellanox/cq.h"
#include "common/mellanox/qp.h"
#include "common/sleep.h"
#include "wire/headers.h"

namespace rdmapmd::mellanox {
namespace {

using namespace std::chrono_literals;

constexpr Time kHealthInterval = 1s;

}  // namespace

// A CQ has one notification on its way at most.
Group::Group(Device& owner, uint32_t slot)
    : rdmapmd::Group(owner),
      adapter(*owner.adapter),
      inbox(adapter.inboxes[slot]),
      qps_by_index(adapter.hca.layout.qps.entries),
      reads_inbox_(&inbox.readers),
      uar_(adapter.hca.uars),
      notifications_(adapter.hca, adapter.hca.layout.cqs.entries, slot),
      port_space_(adapter.services->table, slot),
      qp1_(*this, {slot, *adapter.port, port_space_, *this, clock}),
      device_events_(events, {.element = {.port = 1}}) {
  if (!is_lead) return;
  port_events_.emplace(adapter.router, EventRouter::Name{EventRouter::Kind::port, 0}, inbox,
                       static_cast<Subject&>(*this));
  adapter.port->news();
}

void Group::progress() {
  const Time now = clock.now();
  check_health(now);
  advance(now);
}

void Group::advance(Time now) {
  flush();
  mailbox->run();
  pool_fed_srqs.for_each([](Srq& srq) { srq.refill(); });
  adapter.router.route();
  if (is_lead) adapter.services->serve(now);
  if (inbox.has_news()) [[unlikely]]
    take_news();
  if (qp1_.agent.deadline() <= now) [[unlikely]]
    qp1_.agent.run_timers(now);
}

void Group::flush() {
  while (!unrung.empty()) unrung.front().ring();
}

void Group::take_news() {
  inbox.clear_news();
  deliver_events();
  resume();
  while (const auto letter = inbox.next_letter()) qp1_.agent.on_message(letter->mad, letter->from);
}

void Group::deliver_events() {
  adapter.router.route();
  while (const auto event = inbox.next_event()) event->subject->on_event(event->type);
}

void Group::resume() {
  List<Qp> due;
  for (due.take_all_of(waiting); !due.empty();) due.front().resume();
  flush();
  send_mads();
}

bool Group::address(Qp1::TxMad& mad, const cm::Recipient& /*recipient*/) {
  mad.next_hop = adapter.services->neighbour_for(mad.gid, false);
  return mad.next_hop != nullptr;
}

void Group::send_mads() {
  if (!qp1_.has_output()) return;
  qp1_.retry_blocked();
  qp1_.drain(clock.now(), [this](const Qp1::TxMad& next) {
    const Neighbour::State next_hop = next.next_hop->state();
    if (next_hop.resolved)
      try_quietly([&] { adapter.services->send(next.mad, next.gid, next_hop.mac); });
    else if (next_hop.failed)
      count_drop(Qp1::Drop::no_route);
    return next_hop.resolved || next_hop.failed ? Qp1::Sent::yes : Qp1::Sent::blocked;
  });
}

void Group::collect_events() {
  check_health(clock.now());
  adapter.router.route();
  if (inbox.has_news()) deliver_events();
}

void Group::collect_notifications() {
  notifications_.drain([this](const Eqe& event) {
    if (const auto cq = cqs.find(event.number & wire::kQpNumberMask); cq != cqs.end())
      cq->second->on_event(event.type);
  });
}

// The signal is cleared before anything is armed or looked at, so that nothing falls between.
rdmapmd_wait Group::prepare_wait() {
  eventfd_t count = 0;
  eventfd_read(inbox.signal, &count);
  flush();
  const Time now = clock.now();
  Time deadline = std::min(qp1_.agent.deadline(), failed_ ? Time::max() : next_health_check_);
  notifications_.arm();
  if (is_lead) {
    adapter.router.arm();
    adapter.services->arm();
    deadline = std::min(deadline, adapter.services->deadline());
  }
  adapter.router.route();
  if (inbox.has_news() || notifications_.has_event()) deadline = now;
  return wait_on(inbox.signal, deadline, now);
}

void Group::check_health(Time now) {
  Commands& commands = adapter.hca.commands;
  if (now >= next_health_check_) {
    next_health_check_ = now + kHealthInterval;
    commands.check_health();
  }
  if (commands.has_given_up() && !failed_) [[unlikely]]
    fail();
}

void Group::fail() {
  deliver_events();
  failed_ = true;
  device_events_.raise(IBV_EVENT_DEVICE_FATAL);
  for (const auto& [number, qp] : qps) qp->on_device_failure();
  for (const auto& [number, cq] : cqs) cq->notify();
}

void Group::on_event(EventType /*type*/) {
  try_quietly([this] {
    for (const ibv_event_type type : adapter.port->news()) device_events_.raise(type);
  });
}

Made<rdmapmd::Srq> Group::create_srq(rdmapmd_srq_init& init) { return std::make_unique<Srq>(*this, init); }

Made<rdmapmd::Qp> Group::create_qp(rdmapmd_qp_init& init) { return Qp::create(*this, init); }

Made<rdmapmd::Cm> Group::create_cm(const rdmapmd_cm_init& init) { return qp1_.agent.create(init); }

}  // namespace rdmapmd::mellanox
