#include "roce/xrc/targets.h"

#include "roce/failure.h"

namespace rdmapmd::roce {

namespace {

using namespace std::chrono_literals;

// This bounds how late a sleeping group sees a new generation, and how late any group sees a process's death.
constexpr Time kReapInterval = 100ms;
// A new generation makes a group scan all of its targets, so a group with many scans less often.
constexpr Time kScanDelayPerTarget = 100ns;

// Returns how long an early packet waits before the missing one counts as lost. A port with a single group
// reorders nothing.
Time reorder_timeout_for(const Medium::Properties& properties) {
  return properties.slots == 1 && !properties.shared ? 0ms : 1ms;
}

}  // namespace

XrcTargets::Shard::Shard(XrcTargets& owner, uint32_t own_number, uint32_t version,
                         const XrcTable::QpContext& qp_context, const transport::Destination& peer)
    : number(own_number),
      version_(version),
      entry_(owner.table_->entry(number)),
      owner_(owner),
      domain_(qp_context.domain),
      epoch_(qp_context.epoch),
      target(owner.context_.scheduler, owner.reorder_queue, *this, number, entry_.sequence, epoch_,
             qp_context.attributes) {
  owner.router_.resolve(path, peer.address, qp_context.attributes.dest_qp_num, owner.context_.clock.now());
  owner.router_.connect(path, peer);
}

// The error state flushes a receive WQE that the shard holds, because the SRQ's owner may not know of the QP.
XrcTargets::Shard::~Shard() { target.modify({.qp_state = IBV_QPS_ERR}); }

bool XrcTargets::Shard::update() {
  const uint32_t version = entry_.version;
  const XrcTable::QpContext qp_context = XrcTable::read(entry_);
  const bool connected =
      entry_.holders.any() && qp_context.epoch == epoch_ && qp_context.attributes.qp_state >= IBV_QPS_RTR;
  target.modify(connected ? qp_context.attributes : ibv_qp_attr{.qp_state = IBV_QPS_ERR});
  if (connected) version_ = version;
  return connected;
}

std::optional<transport::XrcDomain::Srq> XrcTargets::Shard::find(uint32_t srq) {
  const auto found = owner_.srqs_.find(srq);
  if (found == owner_.srqs_.end() || found->second.domain != domain_) return std::nullopt;
  return found->second.srq;
}

void XrcTargets::Shard::on_event(ibv_event_type event) {
  if (event == IBV_EVENT_SQ_DRAINED) return;
  owner_.table_->report(entry_, epoch_,
                        1U << event | (event != IBV_EVENT_COMM_EST ? XrcTable::Target::kFailed : 0));
}

void XrcTargets::Shard::on_qp_failure(const transport::QpFailure& failure) {
  if ((entry_.events & XrcTable::Target::kFailed) == 0) entry_.failure = failure;
  trace_failure(number, failure);
}

void XrcTargets::Shard::on_failure() { owner_.table_->report(entry_, epoch_, XrcTable::Target::kFailed); }

XrcTargets::XrcTargets(rdmapmd::Group& group, GroupContext& context, Router& router)
    : reorder_queue(reorder_timeout_for(context.medium().properties)),
      group_(group),
      context_(context),
      router_(router) {}

uint32_t XrcTargets::add_srq(uint64_t domain, const transport::XrcDomain::Srq& srq) {
  table_ = context_.device.attached_xrc_table();
  const auto number = context_.numbers.next_free(last_srq_, srqs_.size(),
                                                 [this](uint32_t each) { return !srqs_.contains(each); });
  if (!number) throw Failure(ENOMEM, "the device has no SRQ number left for the poll group");
  srqs_.emplace(*number, SrqEntry{domain, srq});
  return *number;
}

void XrcTargets::remove_srq(uint32_t number) {
  const transport::XrcDomain::Srq srq = srqs_.extract(number).mapped().srq;
  for (const std::unique_ptr<Shard>& shard : shards_)
    if (shard) shard->target.detach_srq(srq.receives);
  srq.receives.remove_completions(srq.cq);
  group_.flush();
}

void XrcTargets::watch(TargetQp& handle) {
  table_ = context_.device.attached_xrc_table();
  handles_.push_back(handle);
}

// If there is no memory for a shard, the packet is dropped, and the requester retransmits it.
[[gnu::noinline]] XrcTargets::Shard* XrcTargets::look_up(uint32_t number) try {
  table_ = context_.device.attached_xrc_table();
  const XrcTable::Target* entry = table_ != nullptr ? table_->find(number) : nullptr;
  if (entry == nullptr) return nullptr;
  shards_.resize(std::max<size_t>(shards_.size(), table_->index_of(number) + 1));
  std::unique_ptr<Shard>& shard = shards_[table_->index_of(number)];
  if (shard && shard->update()) return shard.get();
  shard.reset();
  const uint32_t version = entry->version;
  const XrcTable::QpContext qp_context = XrcTable::read(*entry);
  if (qp_context.attributes.qp_state < IBV_QPS_RTR || qp_context.attributes.qp_state == IBV_QPS_ERR)
    return nullptr;
  if (const auto peer = context_.medium().peer_of(qp_context.attributes, number))
    shard = std::make_unique<Shard>(*this, number, version, qp_context, *peer);
  return shard.get();
} catch (const std::exception&) {
  return nullptr;
}

// An ended shard gets one last flush, so that it acknowledges the requests that it has executed.
void XrcTargets::poll_table(Time now) {
  if (now >= next_reap_) [[unlikely]] {
    // Every member checks every other, so in a large job each does it less often.
    next_reap_ = now + kReapInterval * (1 + table_->member_count() / 64);
    try_quietly([this] { table_->reap_dead_members(); });
  }
  const uint32_t generation = table_->generation();
  if (generation == seen_generation_ || now < next_scan_) [[likely]]
    return;
  seen_generation_ = generation;
  next_scan_ = now + kScanDelayPerTarget * (group_.users.count() + shards_.size() / 16);
  handles_.for_each([](TargetQp& handle) { handle.collect_events(); });
  for (std::unique_ptr<Shard>& shard : shards_) {
    if (!shard || shard->is_current() || shard->update()) continue;
    group_.flush();
    shard.reset();
  }
}

Time XrcTargets::max_sleep(Time now) const {
  if (table_ == nullptr) return transport::kNever;
  const Time next = table_->generation() != seen_generation_ ? next_scan_ : next_reap_;
  return std::min(transport::time_until(next, now), reorder_queue.longest_sleep(now));
}

}  // namespace rdmapmd::roce
