#include "roce/group.h"

#include "roce/cq.h"
#include "roce/qp.h"
#include "roce/srq.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;

// A poll transmits little more than it can receive, so that two busy peers do not overrun each other.
constexpr uint32_t kBatchesPerPoll = 2;
constexpr uint32_t kBatchesPerFlush = 8;
constexpr Time kPortCheckInterval = 100ms;
constexpr Time kMadRetryInterval = 100us;

}  // namespace

Group::Group(Device& owner, GroupNumbers numbers, const MakeLink& make_link)
    : rdmapmd::Group(owner),
      context_(owner, std::move(numbers), is_lead),
      link_(make_link(context_)),
      gsi_qp_(*this, context_, *link_),
      xrc_targets_(*this, context_, link_->router()),
      demux_(context_, link_->router(), gsi_qp_, xrc_targets_),
      removed_(owner.medium->removed()),
      slot_use_(&owner.slots[context_.slot]),
      port_events_(events, {.element = {.port = 1}}),
      port_up_(owner.medium->up()) {}

// Packets are received before timers run, so that a delayed lcore sees its ACKs before it times out.
void Group::progress() {
  mailbox->run();
  check_removal();
  const Time now = context_.clock.now();
  if (xrc_targets_.in_use()) xrc_targets_.poll_table(now);
  const Activity::Access scope(context_.activity);
  pool_fed_srqs_.for_each([](Srq& srq) { srq.refill(); });
  link_->poll(demux_, now);
  if (context_.scheduler.deadline() <= now) context_.scheduler.run_timers(now);
  if (gsi_qp_.agent().deadline() <= now) gsi_qp_.agent().run_timers(now);
  if (xrc_targets_.reorder_queue.busy()) xrc_targets_.reorder_queue.run(now);
  transmit(kBatchesPerPoll, now);
  if (link_->needs_end_burst) link_->end_burst(now, true);
  // An XRC target that has just sent its last read response can now release the next PSN to other groups.
  if (xrc_targets_.reorder_queue.busy()) xrc_targets_.reorder_queue.run(now);
}

void Group::flush() {
  const Activity::Access scope(context_.activity);
  const Time now = context_.clock.now();
  transmit(kBatchesPerFlush, now);
  if (link_->needs_end_burst) link_->end_burst(now, false);
}

size_t Group::input(std::span<rte_mbuf*> mbufs) {
  if (mbufs.empty()) return 0;
  const Time now = context_.clock.now();
  if (xrc_targets_.in_use()) xrc_targets_.poll_table(now);
  const Activity::Access scope(context_.activity);
  pool_fed_srqs_.for_each([](Srq& srq) { srq.refill(); });
  return link_->input(demux_, mbufs, now);
}

size_t Group::output(std::span<rte_mbuf*> mbufs) {
  const size_t waiting = link_->output(mbufs);
  if (waiting == mbufs.size() || !(context_.scheduler.has_output() || gsi_qp_.has_output())) return waiting;
  flush();
  return waiting + link_->output(mbufs.subspan(waiting));
}

void Group::transmit(uint32_t batches, Time now) {
  const auto send = [&](auto& source) {
    batch_.clear();
    source.fill(batch_, now);
    if (batch_.size() != 0)
      link_->send(batch_.packets(), now);
    else
      link_->on_empty_batch(now);
  };
  while (batches-- != 0 && context_.scheduler.has_output() && link_->can_send(now)) send(context_.scheduler);
  if (gsi_qp_.has_output() && link_->can_send(now)) [[unlikely]]
    send(gsi_qp_);
}

rdmapmd_wait Group::prepare_wait() {
  const Time now = context_.clock.now();
  auto [fd, timeout] = link_->prepare_wait(now);
  const Time deadline = std::min(context_.scheduler.deadline(), gsi_qp_.agent().deadline());
  timeout = std::min({timeout, transport::time_until(deadline, now), xrc_targets_.max_sleep(now)});
  if (watches_port_state()) timeout = std::min(timeout, kPortCheckInterval);
  if (gsi_qp_.has_output()) timeout = std::min(timeout, kMadRetryInterval);
  if (context_.scheduler.has_output() && link_->can_send(now)) timeout = 0ns;
  return {.fd = fd, .timeout_ns = timeout == transport::kNever ? -1 : timeout.count()};
}

void Group::on_removal() {
  failed_ = true;
  link_->on_removal();
  port_events_.raise(IBV_EVENT_DEVICE_FATAL);
  all_endpoints.for_each([](ListItem<Cm>& endpoint) { endpoint.member.on_device_removal(); });
  all_qps.for_each([](ListItem<rdmapmd::Qp>& qp) {
    qp.member.set_error([] { return "a work queue: the device's port was removed"; });
    try_quietly([&] { std::ignore = qp.member.change({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE); });
  });
}

void Group::collect_events() {
  check_removal();
  if (xrc_targets_.in_use()) xrc_targets_.poll_table(context_.clock.now());
  if (!watches_port_state()) return;
  const Time now = context_.clock.now();
  if (now < next_port_check_) return;
  next_port_check_ = now + kPortCheckInterval;
  const bool up = context_.medium().was_up();
  if (std::exchange(port_up_, up) != up) port_events_.raise(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

rdmapmd::Qp* Group::find_qp(uint32_t number) const {
  Qp* qp = demux_.qps()[number];
  return qp != nullptr && qp->number == number ? qp : nullptr;
}

Result<> Group::set_resolver(Resolver resolver) {
  return router().set_resolver(resolver, context_.clock.now());
}

Result<> Group::set_tap(Tap tap) {
  context_.tap = tap;
  link_->on_tap_changed();
  return {};
}

void Group::add_pool_fed(Srq& srq) { pool_fed_srqs_.push_back(srq); }

Made<rdmapmd::Cq> Group::create_cq(rdmapmd_cq_init& init) { return std::make_unique<Cq>(*this, init); }

Made<rdmapmd::Srq> Group::create_srq(rdmapmd_srq_init& init) {
  init.attr.max_sge = std::max(init.attr.max_sge, 1U);
  return std::make_unique<Srq>(*this, init);
}

Made<rdmapmd::Qp> Group::create_qp(rdmapmd_qp_init& init) {
  if (init.type == IBV_QPT_XRC_RECV) return TargetQp::open(*this, init, std::nullopt);
  // In shared memory, the requester's own group NAKs a request for the SRQ of a dead group. It needs the XRC
  // table for that.
  if (init.type == IBV_QPT_XRC_SEND && context_.medium().properties.has_rings) context_.device.xrc_table();
  const auto number = demux_.qps().free_number();
  if (!number)
    return fail(ENOMEM, "the poll group has its limit of {} QPs",
                context_.numbers.size() - config::kFirstQpIndex);
  Qp::round_up_caps(init);
  return std::make_unique<Qp>(*this, init, *number);
}

Made<rdmapmd::Qp> Group::open_qp(const rdmapmd_qp_init& init, uint32_t number) {
  return TargetQp::open(*this, init, number);
}

Made<rdmapmd::Cm> Group::create_cm(const rdmapmd_cm_init& init) {
  RDMAPMD_TRY(context_.medium().require_present());
  return gsi_qp_.agent().create(init);
}

}  // namespace rdmapmd::roce
