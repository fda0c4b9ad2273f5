#include "roce/demux.h"

#include "support/rollback.h"

namespace rdmapmd::roce {

Demux::Demux(GroupContext& context, Router& router, GsiQp& gsi_qp, XrcTargets& xrc_targets)
    : qps_(context.device.memory, context.numbers),
      own_gsi_qp_(context.numbers.first() + wire::kGsiQp),
      xrc_targets_(xrc_targets),
      gsi_qp_(gsi_qp),
      router_(router),
      stats_(context.stats) {}

[[gnu::noinline]] void Demux::deliver_without_qp(const wire::Packet& packet) {
  const uint32_t number = packet.bth().destination_qp();
  const bool is_gsi = number == wire::kGsiQp || number == own_gsi_qp_;
  const cm::Mad* mad = is_gsi ? mad_in(packet) : nullptr;
  if (mad == nullptr) return drop(packet, LinkStat::rx_drop_unknown_qp);
  // The CM gets a copy, because a peer can still change a MAD that is in shared memory.
  cm_agent().on_message(cm::Mad(*mad), packet.ip().source());
}

[[gnu::flatten, gnu::noinline]] const wire::Bth* const* Demux::deliver_run(const wire::Run& run,
                                                                           const wire::Bth* const* from,
                                                                           uint32_t slot) {
  if (run.first.traits.service != wire::Service::rc) return deliver_xrc_run(run, from, slot);
  const Be32 source = run.packet_at(from).ip().v4().source;
  while (from != run.end()) {
    const uint32_t number = (*from)->destination_qp();
    Qp* qp = qps_[number];
    if (number >> config::kQpIndexBits != slot || qp == nullptr || !qp->path().leads_to(source)) break;
    const wire::Bth* const* left = qp->on_run(run, from);
    if (std::exchange(from, left) == left) break;
  }
  return from;
}

[[gnu::noinline]] const wire::Bth* const* Demux::deliver_xrc_run(const wire::Run& run,
                                                                 const wire::Bth* const* from,
                                                                 uint32_t slot) {
  if (!run.first.traits.has_xrceth || QpTable::slot_for(run.packet_at(from)) != slot) return from;
  XrcTargets::Shard* shard = xrc_targets_.find((*from)->destination_qp());
  return shard != nullptr && shard->path.matches_source(run.packet_at(from).ip())
             ? shard->target.on_run(run, from)
             : from;
}

[[gnu::noinline]] void Demux::deliver_multicast(const wire::Packet& packet, Time now) {
  const auto found = packet.traits.service == wire::Service::ud
                         ? multicast_qps_.find(packet.ip().destination())
                         : multicast_qps_.end();
  if (found == multicast_qps_.end() || packet.bth().destination_qp() != wire::kMulticastQp)
    return drop(packet, LinkStat::rx_drop_misaddressed);
  for (Qp* qp : found->second) qp->on_packet(packet, now);
}

void Demux::deliver_xrc_target_cnp(const wire::Packet& packet, Time now) {
  XrcTargets::Shard* shard = xrc_targets_.find(packet.bth().destination_qp());
  if (shard == nullptr) return drop(packet, LinkStat::rx_drop_unknown_qp);
  if (!shard->path.matches_source(packet.ip())) return drop(packet, LinkStat::rx_drop_wrong_peer);
  shard->target.qp.on_packet(packet, now);
}

// A packet with a bad ICRC counts as an ICRC error, because the corruption probably caused the other fault.
void Demux::drop(const wire::Packet& packet, LinkStat cause) {
  if (packet.icrc_ok())
    stats_.link.add(cause);
  else
    stats_.transport.add(transport::Stat::rx_drop_icrc);
}

Result<> Demux::attach_multicast(const wire::Address& address, Qp& qp) {
  if (!address.is_multicast()) return fail(EINVAL, "{} is not a multicast address", to_text(address));
  const auto found = multicast_qps_.find(address);
  if (found != multicast_qps_.end()) {
    if (found->second.size() == config::kMaxMulticastQps)
      return fail(ENOMEM, "the multicast group has its limit of {} QPs", config::kMaxMulticastQps);
    found->second.push_back(&qp);
    return {};
  }
  if (multicast_qps_.size() == config::kMaxMulticastGroups)
    return fail(ENOMEM, "the poll group has its limit of {} multicast groups", config::kMaxMulticastGroups);
  RDMAPMD_TRY(router_.join_multicast(address));
  Rollback membership([&] { router_.leave_multicast(address); });
  multicast_qps_.emplace(address, std::vector{&qp});
  membership.cancel();
  return {};
}

void Demux::detach_multicast(const wire::Address& address, Qp& qp) {
  std::erase(multicast_qps_.at(address), &qp);
  if (!multicast_qps_.at(address).empty()) return;
  multicast_qps_.erase(address);
  router_.leave_multicast(address);
}

}  // namespace rdmapmd::roce
