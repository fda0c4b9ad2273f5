#include "roce/port/link.h"

#include "roce/demux.h"
#include "roce/mbufs.h"
#include "roce/port/prediction.h"
#include "roce/port/zero_copy.h"

namespace rdmapmd::roce {
namespace {

using wire::FrameKind;

// Prefetches the QP of a later frame in the burst. It assumes IPv4, and a wrong guess only wastes a prefetch.
void prefetch_qp_ahead(const QpTable& qps, RxQueue::Burst mbufs, rte_mbuf* const& current) {
  const auto next = static_cast<size_t>(&current - mbufs.data()) + RxQueue::kPrefetchOffset / 2;
  if (next >= mbufs.size() || mbufs[next]->data_len < sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth))
    return;
  const auto& bth = view<wire::Bth>(bytes_of(*mbufs[next]).data() + sizeof(wire::Ipv4UdpHeaders));
  if (const Qp* qp = qps[bth.destination_qp()]) qp->prefetch();
}

}  // namespace

PortLink::PortLink(PortMedium& medium, GroupContext& context)
    : medium_(medium),
      stats_(context.stats.link),
      icrc_(*medium.settings.icrc),
      self_(medium.local_addresses),
      slot_(context.slot),
      is_lead_(context.is_lead),
      app_owned_(medium.settings.app_owned),
      handover_(*medium.port, context.device.slots, slot_, stats_),
      rx_queue_(*medium.port, slot_, medium.settings, stats_, context.tap),
      tx_queue_(*medium.port, medium.settings, context, handover_),
      forwarder_(medium, context, handover_, tx_queue_),
      router_(medium, context,
              [this](const wire::ControlFrame& frame, Time now) { return tx_queue_.send(frame, now); }),
      cm_steering_(medium, slot_, forwarder_) {
  context.scheduler.limit_reads(medium.port->rx_descriptors() / 2);
  if (medium.port->has_interrupts()) interrupts_.emplace(*medium.port, handover_, slot_, is_lead_);
}

void PortLink::poll(Demux& demux, Time now) {
  if (!app_owned_) poll_port(demux, now);
  if (const auto mbufs = rx_queue_.from_handover_ring(); !mbufs.empty()) receive(demux, mbufs, false, now);
  router_.run_timers(now);
  if (forwarder_.serves_joined()) forwarder_.poll_joined(now);
  if (tx_queue_.extbuf_refs != nullptr) tx_queue_.reclaim_extbufs(now);
  if (tx_queue_.backlogged()) tx_queue_.can_send(now);
}

// RSS also fills the RX queues that have no poll group, so the lead group checks one of them in each poll.
// After a sleep it checks all, since any may have woken it.
void PortLink::poll_port(Demux& demux, Time now) {
  if (const auto mbufs = rx_queue_.from_queue(slot_); !mbufs.empty()) receive(demux, mbufs, true, now);
  if (!is_lead_ || medium_.port->queue_count() == 1) return;
  for (int left = is_armed() ? medium_.port->queue_count() - 1 : 1; left != 0; --left)
    poll_unowned_queue(demux, now);
}

void PortLink::poll_unowned_queue(Demux& demux, Time now) {
  if (++unowned_queue_ == medium_.port->queue_count()) unowned_queue_ = 1;
  if (handover_.has_group(unowned_queue_)) return;
  if (const auto mbufs = rx_queue_.from_queue(unowned_queue_); !mbufs.empty())
    receive(demux, mbufs, true, now);
}

size_t PortLink::input(Demux& demux, std::span<rte_mbuf*> mbufs, Time now) {
  rte_mbuf** left = mbufs.data();
  for (size_t at = 0; at < mbufs.size(); at += config::kBurst) {
    const auto burst = mbufs.subspan(at, std::min<size_t>(config::kBurst, mbufs.size() - at));
    receive(demux, rx_queue_.from_application(burst, left, !router_.has_resolver()), true, now);
  }
  return static_cast<size_t>(left - mbufs.data());
}

Link::Wait PortLink::prepare_wait(Time now) {
  const Wait joined = forwarder_.serves_joined() ? forwarder_.prepare_wait() : Wait{-1, transport::kNever};
  Wait wait =
      interrupts_ ? interrupts_->prepare_wait(joined.fd, now) : Wait{joined.fd, RxInterrupts::kShortSleep};
  // Nothing interrupts when the port has sent a frame.
  const bool awaits_port =
      tx_queue_.backlogged() || (tx_queue_.extbuf_refs != nullptr && !tx_queue_.extbuf_refs->empty());
  if (awaits_port) wait.timeout = std::min(wait.timeout, RxInterrupts::kShortSleep);
  if (!tx_queue_.backlogged()) wait.timeout = std::min(wait.timeout, joined.timeout);
  wait.timeout = std::min(wait.timeout, transport::time_until(router_.deadline(), now));
  if (rx_queue_.has_handed_over()) wait.timeout = Time(0);
  return wait;
}

[[gnu::flatten]] void PortLink::receive(Demux& demux, RxQueue::Burst mbufs, bool from_port, Time now) {
  from_port_ = from_port;
  uint64_t frames = 0;
  uint64_t bytes = 0;
  const bool prefetch_qps = demux.qps().exceeds_cache();
  wire::Packet packet{};
  RunPrediction prediction;
  for (size_t next = 0; next != mbufs.size();) {
    rte_mbuf*& mbuf = mbufs[next++];
    RxQueue::prefetch_ahead(mbufs, mbuf);
    if (prefetch_qps) prefetch_qp_ahead(demux.qps(), mbufs, mbuf);
    if (mbuf->nb_segs != 1) [[unlikely]] {
      const size_t taken = receive_chains(demux, mbufs.subspan(next - 1), now);
      if (taken != 0) next += taken - 1;
      if (taken != 0 || !rx_queue_.linearize(mbuf)) continue;
    }
    const std::span<const uint8_t> frame = bytes_of(*mbuf);
    if (const FrameKind kind = wire::parse_frame(frame, self_, icrc_, packet); kind != FrameKind::roce)
        [[unlikely]] {
      receive_other(demux, kind, packet, *mbuf, now);
      continue;
    }
    if (const size_t taken = MiddlePrediction::may_start_with(packet)
                                 ? receive_middles(demux, packet, mbufs.subspan(next - 1), now)
                                 : 0) {
      next += taken - 1;
      continue;
    }
    packet.buffer = reinterpret_cast<void**>(&mbuf);
    const wire::Run run{packet, prediction.find_run(packet, mbufs.subspan(next - 1))};
    if (run.headers.empty() && next != mbufs.size()) packet.next_payload = payload_after_bth(*mbufs[next]);
    const size_t kept =
        run.headers.empty() ? receive_unicast(demux, packet, now) : receive_run(demux, run, now);
    next += std::max<size_t>(run.headers.size(), 1) - 1;
    frames += kept;
    bytes += kept * frame.size();
  }
  stats_.add(LinkStat::rx_frames, frames);
  stats_.add(LinkStat::rx_bytes, bytes);
  RxQueue::release(mbufs, from_port);
  if (is_armed()) [[unlikely]]
    interrupts_->disarm();
}

// Returns how many of the leading frames it has delivered. If that is 0, the caller must linearize the first.
[[gnu::flatten, gnu::noinline]] size_t PortLink::receive_chains(Demux& demux, RxQueue::Burst mbufs,
                                                                Time now) {
  wire::Packet packet{};
  if (!parse_attached_chain(*mbufs.front(), self_, icrc_, packet) || QpTable::slot_for(packet) != slot_ ||
      packet.bth().destination_qp() == wire::kGsiQp)
    return 0;
  if (const size_t taken =
          MiddlePrediction::may_start_with(packet) ? receive_middles(demux, packet, mbufs, now) : 0)
    return taken;
  if (mbufs.size() > 1) packet.next_payload = payload_after_bth(*mbufs[1]);
  demux.deliver(packet, now);
  stats_.add(LinkStat::rx_frames);
  stats_.add(LinkStat::rx_bytes, mbufs.front()->pkt_len);
  return 1;
}

// `packet` is in the first frame. Returns how many frames it has delivered, and the rest take the general
// path.
[[gnu::flatten, gnu::noinline]] size_t PortLink::receive_middles(Demux& demux, wire::Packet packet,
                                                                 RxQueue::Burst mbufs, Time now) {
  Qp* qp = demux.qps()[packet.bth().destination_qp()];
  if (QpTable::slot_for(packet) != slot_ || qp == nullptr || !qp->path().matches_source(packet.ip()))
    return 0;
  const MiddlePrediction prediction(packet, *mbufs.front());
  size_t count = 0;
  for (; count != mbufs.size() && prediction.parse(*mbufs[count], packet); ++count) {
    RxQueue::prefetch_ahead(mbufs, mbufs[count]);
    if (count + 1 != mbufs.size()) packet.next_payload = payload_after_bth(*mbufs[count + 1]);
    if (!qp->on_middle(packet, now)) break;
  }
  stats_.add(LinkStat::rx_frames, count);
  stats_.add(LinkStat::rx_bytes, count * mbufs.front()->pkt_len);
  return count;
}

// receive_run() and receive_unicast() return how many frames this group must count. A frame that is handed
// over is counted by the group that gets it.
size_t PortLink::receive_run(Demux& demux, const wire::Run& run, Time now) {
  if (demux.qps().exceeds_cache())
    for (const wire::Bth* bth : run.headers)
      if (const Qp* qp = demux.qps()[bth->destination_qp()]) qp->prefetch();
  size_t kept = run.headers.size();
  for (const auto* left = run.headers.data();
       left != run.end() && (left = demux.deliver_run(run, left, slot_)) != run.end(); ++left)
    kept -= 1 - receive_unicast(demux, run.packet_at(left), now);
  return kept;
}

[[gnu::flatten, gnu::noinline]] size_t PortLink::receive_unicast(Demux& demux, const wire::Packet& packet,
                                                                 Time now) {
  rte_mbuf*& mbuf = *reinterpret_cast<rte_mbuf**>(packet.buffer);
  const uint32_t slot =
      packet.bth().destination_qp() == wire::kGsiQp ? steer_mad(packet, *mbuf) : QpTable::slot_for(packet);
  if (slot != slot_) [[unlikely]] {
    receive_for_other_slot(demux, slot, packet, mbuf, now);
    return mbuf != nullptr ? 1 : 0;
  }
  demux.deliver(packet, now);
  if (tx_queue_.extbuf_refs != nullptr && wire::is_response(packet.traits.operation)) [[unlikely]]
    release_acknowledged(demux.qps(), packet);
  return 1;
}

[[gnu::noinline]] void PortLink::release_acknowledged(const QpTable& qps, const wire::Packet& response) {
  if (const Qp* qp = qps[response.bth().destination_qp()])
    tx_queue_.extbuf_refs->on_acknowledged(qp->path(), qp->path().qp.unacknowledged_psn());
}

[[gnu::noinline]] void PortLink::receive_for_other_slot(Demux& demux, uint32_t slot,
                                                        const wire::Packet& packet, rte_mbuf*& mbuf,
                                                        Time now) {
  if (Demux::is_xrc_target_cnp(packet)) {
    demux.deliver_xrc_target_cnp(packet, now);
    return forwarder_.broadcast(*mbuf, from_port_);
  }
  if (forwarder_.forward(slot, mbuf)) return;
  // No group has the slot. Any group can reject a MAD or NAK an XRC request, so this one does.
  if (packet.traits.has_xrceth || packet.bth().destination_qp() == wire::kGsiQp)
    demux.deliver(packet, now);
  else
    demux.drop(packet, LinkStat::rx_drop_unknown_qp);
}

// Returns the slot that takes a packet for QP1. A MAD that any group may want is first copied to all.
[[gnu::noinline]] uint32_t PortLink::steer_mad(const wire::Packet& packet, const rte_mbuf& mbuf) {
  const cm::Mad* mad = mad_in(packet);
  if (mad == nullptr) return slot_;
  if (!cm::Recipient::needs_broadcast(*mad)) return cm_steering_.slot_for(*mad);
  forwarder_.broadcast(mbuf, from_port_);
  return slot_;
}

// Handles all but unicast RoCE. Each group has its own multicast QPs and neighbour table, so all get a copy.
[[gnu::noinline]] void PortLink::receive_other(Demux& demux, FrameKind kind, const wire::Packet& packet,
                                               const rte_mbuf& mbuf, Time now) {
  if (kind == FrameKind::multicast) {
    demux.deliver_multicast(packet, now);
    return forwarder_.broadcast(mbuf, from_port_);
  }
  const auto message = router_.learn(kind, bytes_of(mbuf), now);
  if (!message) return stats_.add(drop_counter_for(kind, bytes_of(mbuf)));
  forwarder_.broadcast(mbuf, from_port_);
  if (!from_port_) return;
  stats_.add(LinkStat::rx_arp);
  router_.reply(*message, now);
}

}  // namespace rdmapmd::roce
