#include "cxgb4/group.h"

#include "common/sleep.h"
#include "cxgb4/endpoint.h"
#include "cxgb4/qp.h"

namespace rdmapmd::cxgb4 {

Group::Group(Device& owner, uint32_t own_slot)
    : rdmapmd::Group(owner),
      adapter(*owner.adapter),
      slot(own_slot),
      stats(adapter.stats[slot]),
      iq(adapter.hca, adapter.port, IngressQueue::Role::with_free_list, slot),
      connections(*this),
      qps_by_number(adapter.hca.params.qids.end),
      wakeup_(adapter.wakeups[slot]),
      wakeup_use_(&wakeup_.groups),
      device_events_(events, {.element = {.port = 1}}),
      port_up_(adapter.port.status().up) {}

// Connections that are still closing get 200 ms to deliver what they have sent, and are then aborted.
Group::~Group() {
  pci::wait_until(std::chrono::milliseconds(200), [this] { return progress(), connections.has_no_tids(); });
  connections.abort_all();
  await([this] { return connections.has_no_tids(); });
}

void Group::progress() {
  const Time now = clock.now();
  check_health(now);
  advance(now);
}

void Group::advance(Time now) {
  flush();
  mailbox->run();
  if (!watched_srqs.empty()) watched_srqs.for_each([](Srq& srq) { srq.after_poll(); });
  if (is_lead) {
    adapter.network.poll(now);
    if (adapter.control.take_port_event()) [[unlikely]]
      check_port();
  }
  if (iq.has_entries()) [[unlikely]]
    poll_iq();
  if (wakeup_.is_pending.load(std::memory_order_relaxed)) [[unlikely]] {
    wakeup_.is_pending = false;
    connections.resume();
  }
  if (connections.deadline() <= now) [[unlikely]]
    connections.run_timers(now);
}

void Group::flush() {
  while (!pending_doorbells.empty()) pending_doorbells.front().ring();
}

void Group::poll_iq() {
  while (const auto message = iq.next()) {
    if (message->opcode == Message::kCqNotification) {
      if (const auto cq = cqs.find(message->id); cq != cqs.end()) cq->second->notify();
    } else if (message->opcode == CPL_FW6_MSG && message->bytes[1] == FW6_TYPE_CQE) {
      const auto& error = message->field<Cqe, 8>();
      if (const auto qp = qps.find(error.qp()); qp != qps.end()) qp->second->on_failed_cqe(error);
    } else {
      connections.on_message(*message);
    }
  }
}

void Group::await(const std::function<bool()>& done) {
  const auto poll_once = [&] {
    adapter.hca.chip.check_health();
    check_health(clock.now());
    mailbox->run();
    poll_iq();
    return done();
  };
  if (done() || pci::wait_until(std::chrono::seconds(10), poll_once)) return;
  adapter.hca.chip.mark_failed("a connection's CPL message or WR got no answer in 10 s");
  poll_once();
}

rdmapmd::Qp* Group::find_qp(uint32_t number) const {
  return number < qps_by_number.size() ? qps_by_number[number] : nullptr;
}

// The card has no SRQ limit event, so the driver counts the completed receives, including those not yet
// polled.
void Group::collect_events() {
  check_health(clock.now());
  poll_iq();
  if (is_lead && adapter.control.take_port_event()) check_port();
  watched_srqs.for_each([](Srq& srq) { srq.check_limit_ahead_of_polls(); });
}

// The eventfd is cleared before any queue is armed or checked, so that no wake-up is lost.
rdmapmd_wait Group::prepare_wait() {
  eventfd_t count = 0;
  eventfd_read(wakeup_.signal, &count);
  flush();
  const Time now = clock.now();
  Time deadline = std::min(connections.deadline(), failed_ ? Time::max() : next_health_check_);
  iq.arm();
  if (is_lead) {
    adapter.control.arm();
    adapter.network.arm();
    deadline = std::min(deadline, adapter.network.deadline());
  }
  if (iq.has_entries() || wakeup_.is_pending) deadline = now;
  return wait_on(wakeup_.signal, deadline, now);
}

void Group::check_health(Time now) {
  Chip& chip = adapter.hca.chip;
  if (now >= next_health_check_) {
    next_health_check_ = now + std::chrono::seconds(1);
    chip.check_health();
  }
  if (!chip.has_failed() || std::exchange(failed_, true)) [[likely]]
    return;
  device_events_.raise(IBV_EVENT_DEVICE_FATAL);
  connections.on_device_failure();
  for (const auto& [number, qp] : qps) qp->on_stopped(0);
  for (const auto& [number, cq] : cqs) cq->notify();
}

void Group::check_port() {
  try_quietly([this] {
    adapter.port.check_transceiver();
    const bool up = adapter.port.status().up;
    if (std::exchange(port_up_, up) != up)
      device_events_.raise(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  });
}

Made<rdmapmd::Cq> Group::create_cq(rdmapmd_cq_init& init) { return std::make_unique<Cq>(*this, init); }

Made<rdmapmd::Srq> Group::create_srq(rdmapmd_srq_init& init) { return std::make_unique<Srq>(*this, init); }

Made<rdmapmd::Qp> Group::create_qp(rdmapmd_qp_init& init) {
  if (init.type != IBV_QPT_RC) return fail(EOPNOTSUPP, "iWARP has only RC QPs");
  return std::make_unique<Qp>(*this, init);
}

Made<rdmapmd::Cm> Group::create_cm(const rdmapmd_cm_init& init) {
  if (init.port_space != RDMA_PS_TCP) return fail(EOPNOTSUPP, "iWARP has only the port space RDMA_PS_TCP");

  return std::make_unique<Endpoint>(*this, init.context);
}

}  // namespace rdmapmd::cxgb4
