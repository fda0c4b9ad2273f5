#include "roce/group.h"

#include "roce/cq.h"
#include "roce/qp.h"
#include "roce/srq.h"
#include "support/rollback.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;

// A poll sends little more than it receives, so that two busy ends do not overrun each other.
constexpr uint32_t kBatchesPerPoll = 2;
constexpr uint32_t kBatchesPerFlush = 8;
constexpr Time kPortCheckInterval = 100ms;
constexpr Time kRetryInterval = 100us;

}  // namespace

Group::Group(Device& owner, uint16_t own_slot, const std::function<std::unique_ptr<Link>(Group&)>& make_link)
    : rdmapmd::Group(owner),
      adapter(owner),
      stats(owner.slot_stats[own_slot]),
      clock(owner.medium->properties.clock),
      slot(own_slot),
      scheduler(owner.memory, owner.keys.table(), stats.transport),
      qps(owner.memory, slot),
      link(make_link(*this)),
      qp1(*this, {slot, *owner.medium, *link, mad_sender, clock, MadSender::kMaxBlocked}),
      targets(*this),
      activity_(owner.keys.activity(slot)),
      of_slot_(&owner.slots[slot]),
      port_events_(events, {.element = {.port = 1}}),
      port_up_(owner.medium->up()) {}

// Packets come before timers, so that an lcore that was held up finds its ACKs before it gives up on them.
void Group::progress() {
  mailbox->run();
  check_removal();
  const Time now = clock.now();
  if (targets.in_use()) targets.poll_table(now);
  const Activity::Access scope(activity_);
  pool_fed_srqs.for_each([](Srq& srq) { srq.refill(); });
  link->poll(now);
  if (scheduler.deadline() <= now) scheduler.run_timers(now);
  if (qp1.agent.deadline() <= now) qp1.agent.run_timers(now);
  if (targets.reorder_queue.busy()) targets.reorder_queue.run(now);
  transmit(kBatchesPerPoll, now);
  // The last response to a read lets other groups go on.
  if (targets.reorder_queue.busy()) targets.reorder_queue.run(now);
}

void Group::flush() {
  const Activity::Access scope(activity_);
  transmit(kBatchesPerFlush, clock.now());
}

size_t Group::input(std::span<rte_mbuf*> mbufs) {
  if (mbufs.empty()) return 0;
  const Time now = clock.now();
  if (targets.in_use()) targets.poll_table(now);
  const Activity::Access scope(activity_);
  pool_fed_srqs.for_each([](Srq& srq) { srq.refill(); });
  return link->input(mbufs, now);
}

size_t Group::output(std::span<rte_mbuf*> mbufs) {
  const size_t waiting = link->output(mbufs);
  if (waiting == mbufs.size() || !(scheduler.has_output() || qp1.has_output())) return waiting;
  flush();
  return waiting + link->output(mbufs.subspan(waiting));
}

void Group::transmit(uint32_t batches, Time now) {
  const auto send = [&](auto& source) {
    batch_.clear();
    source.fill(batch_, now);
    if (batch_.size() != 0) link->send(batch_.packets(), now);
  };
  while (batches-- != 0 && scheduler.has_output() && link->can_send(now)) send(scheduler);
  if (qp1.has_output() && link->can_send(now)) [[unlikely]]
    send(mad_sender);
}

void Group::deliver_without_qp(const wire::Packet& packet) {
  const bool managed = packet.bth().destination_qp() % (1U << config::kIndexBits) == wire::kGsiQp;
  const cm::Mad* mad = managed ? mad_in(packet) : nullptr;
  if (mad == nullptr) return drop(packet, LinkStat::rx_drop_unknown_qp);
  // A copy, since a peer can still change what lies in shared memory.
  qp1.agent.on_message(cm::Mad(*mad), packet.ip().source());
}

void Group::deliver_to_members(const wire::Packet& packet, Time now) {
  const auto found =
      packet.traits.service == wire::Service::ud ? members_.find(packet.ip().destination()) : members_.end();
  if (found == members_.end() || packet.bth().destination_qp() != wire::kMulticastQp)
    return drop(packet, LinkStat::rx_drop_misaddressed);
  for (Qp* qp : found->second) qp->on_packet(packet, now);
}

// Damage is the likelier cause, and the one to report.
void Group::drop(const wire::Packet& packet, LinkStat cause) {
  if (packet.icrc_ok())
    stats.link.add(cause);
  else
    stats.transport.add(transport::Stat::rx_drop_icrc);
}

Result<> Group::join(const wire::Address& address, Qp& qp) {
  if (!address.is_multicast()) return fail(EINVAL, "{} is not a multicast address", to_text(address));
  const auto found = members_.find(address);
  if (found != members_.end()) {
    if (found->second.size() == config::kMaxMulticastQps)
      return fail(ENOMEM, "the multicast group has its limit of {} QPs", config::kMaxMulticastQps);
    found->second.push_back(&qp);
    return {};
  }
  if (members_.size() == config::kMaxMulticastGroups)
    return fail(ENOMEM, "the poll group has its limit of {} multicast groups", config::kMaxMulticastGroups);
  RDMAPMD_TRY(link->join(address));
  Rollback membership([&] { link->leave(address); });
  members_.emplace(address, std::vector{&qp});
  membership.cancel();
  return {};
}

void Group::leave(const wire::Address& address, Qp& qp) {
  std::erase(members_.at(address), &qp);
  if (!members_.at(address).empty()) return;
  members_.erase(address);
  link->leave(address);
}

rdmapmd_wait Group::prepare_wait() {
  const Time now = clock.now();
  auto [fd, timeout] = link->prepare_wait(now);
  if (const Time deadline = std::min(scheduler.deadline(), qp1.agent.deadline());
      deadline != transport::kNever)
    timeout = std::clamp<Time>(deadline - now, 0ns, timeout);
  timeout = std::min(timeout, targets.longest_sleep(now));
  if (is_lead && !adapter.medium->properties.all_local) timeout = std::min(timeout, kPortCheckInterval);
  if (qp1.has_output()) timeout = std::min(timeout, kRetryInterval);
  if (scheduler.has_output() && link->can_send(now)) timeout = 0ns;
  return {.fd = fd, .timeout_ns = timeout == transport::kNever ? -1 : timeout.count()};
}

void Group::on_removal() {
  failed_ = true;
  link->on_removal();
  port_events_.raise(IBV_EVENT_DEVICE_FATAL);
  all_endpoints.for_each([](ListItem<Cm>& endpoint) { endpoint.member.on_device_removal(); });
  all_qps.for_each([](ListItem<rdmapmd::Qp>& qp) {
    try_quietly([&] { std::ignore = qp.member.change({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE); });
  });
}

void Group::collect_events() {
  check_removal();
  if (targets.in_use()) targets.poll_table(clock.now());
  if (!is_lead || adapter.medium->properties.all_local) return;
  const Time now = clock.now();
  if (now < next_port_check_) return;
  next_port_check_ = now + kPortCheckInterval;
  const bool up = adapter.medium->up();
  if (std::exchange(port_up_, up) != up) port_events_.raise(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

Result<> Group::set_tap(Tap next) {
  tap = next;
  return {};
}

Made<rdmapmd::Cq> Group::create_cq(rdmapmd_cq_init& init) { return std::make_unique<Cq>(*this, init); }

Made<rdmapmd::Srq> Group::create_srq(rdmapmd_srq_init& init) {
  init.attr.max_sge = std::max(init.attr.max_sge, 1U);
  return std::make_unique<Srq>(*this, init);
}

Made<rdmapmd::Qp> Group::create_qp(rdmapmd_qp_init& init) {
  if (init.type == IBV_QPT_XRC_RECV) return TargetQp::open(*this, init, std::nullopt);
  // In shared memory it is the sender's group that refuses an SRQ whose group is gone.
  if (init.type == IBV_QPT_XRC_SEND && adapter.medium->properties.all_local) adapter.xrc_table();
  const auto number = qps.free_number();
  if (!number) return fail(ENOMEM, "the poll group has its limit of {} QPs", config::kMaxQps);
  Qp::round_up_caps(init);
  return std::make_unique<Qp>(*this, init, *number);
}

Made<rdmapmd::Qp> Group::open_qp(const rdmapmd_qp_init& init, uint32_t number) {
  return TargetQp::open(*this, init, number);
}

Made<rdmapmd::Cm> Group::create_cm(const rdmapmd_cm_init& init) {
  RDMAPMD_TRY(adapter.medium->require_present());
  return qp1.agent.create(init);
}

}  // namespace rdmapmd::roce
