#include "common/mellanox/group.h"

#include "common/mellanox/cq.h"
#include "common/mellanox/xrc.h"
#include "common/sleep.h"

namespace rdmapmd::mellanox {
namespace {

using namespace std::chrono_literals;

constexpr Time kHealthInterval = 1s;

}  // namespace

Group::Group(Device& owner, uint32_t slot, std::unique_ptr<CompEq> eq)
    : rdmapmd::Group(owner),
      adapter(*owner.adapter),
      async_eq(adapter.async_events()),
      event_queue(adapter.event_queues[slot]),
      qp_table(adapter.limits.qps),
      xrc_srq_table(adapter.limits.srqs),
      event_queue_use_(&event_queue.readers),
      comp_eq_(std::move(eq)),
      port_space_(adapter.services->table, slot),
      qp1_(*this, {{slot}, *adapter.port, port_space_, *this, clock}),
      device_events_(events, {.element = {.port = 1}}) {
  if (!is_lead) return;
  port_events_.emplace(async_eq, EventRouter::Key{EventRouter::Kind::port, 0}, event_queue,
                       static_cast<HwEventHandler&>(*this));
  adapter.port->poll_changes();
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
  async_eq.poll();
  if (is_lead) adapter.services->poll(now);
  if (event_queue.has_work()) [[unlikely]]
    process_event_queue();
  if (qp1_.agent.deadline() <= now) [[unlikely]]
    qp1_.agent.run_timers(now);
}

void Group::flush() {
  while (!doorbell_pending.empty()) doorbell_pending.front().ring_doorbell();
}

void Group::process_event_queue() {
  event_queue.clear_work();
  deliver_events();
  resume();
  while (const auto received = event_queue.next_mad()) qp1_.agent.on_message(received->mad, received->from);
}

void Group::deliver_events() {
  async_eq.poll();
  while (const auto event = event_queue.next_event()) event->handler->on_event(event->type);
}

// The XRC target QPs go first, because a CM MAD must not overtake the transition of its QP.
void Group::resume() {
  XrcTarget::resume_all(static_cast<Device&>(device));
  List<Qp> due;
  for (due.take_all_of(resolving_qps); !due.empty();) due.front().resume();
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
      ++adapter.services->mads_without_neighbour;
    return next_hop.resolved || next_hop.failed ? Qp1::Sent::yes : Qp1::Sent::blocked;
  });
}

rdmapmd::Qp* Group::find_qp(uint32_t number) const { return qp_table.finder()(number); }

void Group::collect_events() {
  check_health(clock.now());
  async_eq.poll();
  if (event_queue.has_work()) deliver_events();
}

void Group::collect_notifications() {
  comp_eq_->drain([this](uint32_t cqn, EqeType type) {
    if (const auto cq = cqs.find(cqn); cq != cqs.end()) cq->second->on_event(event_of(type));
  });
}

// The eventfd is cleared before the EQs are armed and checked, so that no wake-up is lost.
rdmapmd_wait Group::prepare_wait() {
  eventfd_t count = 0;
  eventfd_read(event_queue.signal, &count);
  flush();
  const Time now = clock.now();
  Time deadline = std::min(qp1_.agent.deadline(), failed_ ? Time::max() : next_health_check_);
  comp_eq_->arm();
  if (is_lead) {
    async_eq.arm();
    adapter.services->arm();
    deadline = std::min(deadline, adapter.services->deadline());
  }
  async_eq.poll();
  if (event_queue.has_work() || comp_eq_->has_eqe()) deadline = now;
  return wait_on(event_queue.signal, deadline, now);
}

void Group::check_health(Time now) {
  if (now >= next_health_check_) {
    next_health_check_ = now + kHealthInterval;
    adapter.check_health();
  }
  if (adapter.error_state.has_failed() && !failed_) [[unlikely]]
    fail();
}

void Group::fail() {
  deliver_events();
  failed_ = true;
  device_events_.raise(IBV_EVENT_DEVICE_FATAL);
  for (const auto& [number, qp] : qps) qp->on_device_failure();
  for (const auto& [number, cq] : cqs) cq->notify();
}

// The port has changed. The lead group queries it to find out how.
void Group::on_event(HwEvent /*type*/) {
  try_quietly([this] {
    for (const ibv_event_type type : adapter.port->poll_changes()) device_events_.raise(type);
  });
}

Made<rdmapmd::Srq> Group::create_srq(rdmapmd_srq_init& init) { return std::make_unique<Srq>(*this, init); }

Made<rdmapmd::Qp> Group::create_qp(rdmapmd_qp_init& init) {
  if (init.type == IBV_QPT_XRC_RECV) return XrcTargetHandle::open(*this, init, std::nullopt);
  return std::make_unique<Qp>(*this, init, make_hw_qp(init));
}

Made<rdmapmd::Qp> Group::open_qp(const rdmapmd_qp_init& init, uint32_t number) {
  return XrcTargetHandle::open(*this, init, number);
}

Made<rdmapmd::Cm> Group::create_cm(const rdmapmd_cm_init& init) { return qp1_.agent.create(init); }

}  // namespace rdmapmd::mellanox
