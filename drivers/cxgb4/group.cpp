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
      messages(adapter.hca, adapter.port, IngressQueue::Role::with_buffers, slot),
      connections(*this),
      qps_by_number(adapter.hca.facts.queues.end),
      bell_(adapter.bells[slot]),
      has_bell_(&bell_.groups),
      device_events_(events, {.element = {.port = 1}}),
      port_up_(adapter.port.status().up) {}

// A connection that is still closing has what it sent on its way, and gets a moment for that.
Group::~Group() {
  pci::wait_until(std::chrono::milliseconds(200), [this] { return progress(), connections.are_quiet(); });
  connections.abort_all();
  await([this] { return connections.are_quiet(); });
}

void Group::progress() {
  const Time now = clock.now();
  check_health(now);
  advance(now);
}

void Group::advance(Time now) {
  flush();
  mailbox->run();
  if (!watched_srqs.empty()) watched_srqs.for_each([](Srq& srq) { srq.tend(); });
  if (is_lead) {
    adapter.network.serve(now);
    if (adapter.control.take_port_news()) [[unlikely]]
      check_port();
  }
  if (messages.has_news()) [[unlikely]]
    take_messages();
  if (bell_.has_rung.load(std::memory_order_relaxed)) [[unlikely]] {
    bell_.has_rung = false;
    connections.resume();
  }
  if (connections.deadline() <= now) [[unlikely]]
    connections.run_timers(now);
}

void Group::flush() {
  while (!unrung.empty()) unrung.front().ring();
}

void Group::take_messages() {
  while (const auto message = messages.next()) {
    if (message->kind == Message::notification) {
      if (const auto cq = cqs.find(message->id); cq != cqs.end()) cq->second->notify();
    } else if (message->kind == Message::firmware && message->bytes[1] == Message::kFault) {
      const auto& fault = message->at<Cqe>(8);
      if (const auto qp = qps.find(fault.qp()); qp != qps.end()) qp->second->on_fault(fault);
    } else {
      connections.on_message(*message);
    }
  }
}

void Group::await(const std::function<bool()>& done) {
  const auto look = [&] {
    adapter.hca.chip.check_health();
    check_health(clock.now());
    mailbox->run();
    take_messages();
    return done();
  };
  if (done() || pci::wait_until(std::chrono::seconds(10), look)) return;
  adapter.hca.chip.give_up("a request about a connection got no answer in 10 s");
  look();
}

// The card knows nothing of limits, so what has completed is counted here, also if no one has polled it.
void Group::collect_events() {
  check_health(clock.now());
  take_messages();
  if (is_lead && adapter.control.take_port_news()) check_port();
  watched_srqs.for_each([](Srq& srq) { srq.check_limit_ahead_of_polls(); });
}

// The signal is cleared before anything is armed or looked at, so that nothing falls between.
rdmapmd_wait Group::prepare_wait() {
  eventfd_t count = 0;
  eventfd_read(bell_.signal, &count);
  flush();
  const Time now = clock.now();
  Time deadline = std::min(connections.deadline(), failed_ ? Time::max() : next_health_check_);
  messages.arm();
  if (is_lead) {
    adapter.control.arm();
    adapter.network.arm();
    deadline = std::min(deadline, adapter.network.deadline());
  }
  if (messages.has_news() || bell_.has_rung) deadline = now;
  return wait_on(bell_.signal, deadline, now);
}

void Group::check_health(Time now) {
  Chip& chip = adapter.hca.chip;
  if (now >= next_health_check_) {
    next_health_check_ = now + std::chrono::seconds(1);
    chip.check_health();
  }
  if (!chip.has_given_up() || std::exchange(failed_, true)) [[likely]]
    return;
  device_events_.raise(IBV_EVENT_DEVICE_FATAL);
  connections.on_device_failure();
  for (const auto& [number, qp] : qps) qp->on_stopped(0);
  for (const auto& [number, cq] : cqs) cq->notify();
}

void Group::check_port() {
  try_quietly([this] {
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
