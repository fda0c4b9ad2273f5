#include "roce/port/link.h"
#include "roce/mbufs.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;
using wire::FrameKind;

// A port has no descriptor to sleep on, so a sleeper looks this often.
constexpr Time kMaxSleep = 100us;
constexpr Time kLinkCheckInterval = 1s;

}  // namespace

PortLink::PortLink(PortMedium& medium, Group& group)
    : FrameLink(medium, group),
      medium_(medium),
      guests_(group.is_lead ? medium.joined.get() : nullptr),
      icrc_(*medium.settings.icrc),
      app_owned_(medium.settings.app_owned),
      handover_(*medium.port, group.adapter.slots, group.slot, stats_),
      intake_(*medium.port, group.slot, medium.settings, stats_, group.tap),
      outlet_(*medium.port, medium.settings, group, handover_),
      shared_services_(medium.directory, group.slot) {}

void PortLink::poll(Time now) {
  if (!app_owned_) poll_queues(now);
  if (const RxQueue::Burst mbufs = intake_.from_handover_ring(); !mbufs.empty()) receive(mbufs, false, now);
  if (next_hops_.table.deadline() <= now) next_hops_.table.run_timers(now);
  if (guests_ != nullptr) serve_guests(now);
  if (outlet_.extbuf_refs != nullptr) outlet_.reclaim_extbufs(now);
  if (outlet_.backlogged()) outlet_.can_send(now);
}

// RSS fills the queues that have no group too, so the first group looks at one of those each time.
void PortLink::poll_queues(Time now) {
  if (const RxQueue::Burst mbufs = intake_.from_queue(group_.slot); !mbufs.empty()) receive(mbufs, true, now);
  if (!group_.is_lead || medium_.port->queue_count() == 1) return;
  if (++spare_queue_ == medium_.port->queue_count()) spare_queue_ = 1;
  if (handover_.has_group(spare_queue_)) return;
  if (const RxQueue::Burst mbufs = intake_.from_queue(spare_queue_); !mbufs.empty()) receive(mbufs, true, now);
}

size_t PortLink::input(std::span<rte_mbuf*> mbufs, Time now) {
  rte_mbuf** left = mbufs.data();
  for (size_t at = 0; at < mbufs.size(); at += config::kBurst) {
    const auto burst = mbufs.subspan(at, std::min<size_t>(config::kBurst, mbufs.size() - at));
    receive(intake_.from_application(burst, left, !next_hops_.table.has_resolver()), true, now);
  }
  return static_cast<size_t>(left - mbufs.data());
}

Link::Wait PortLink::prepare_wait(Time /*now*/) {
  if (guests_ == nullptr) return {-1, kMaxSleep};
  const Wait wait = guests_->prepare_wait();
  return {wait.fd, outlet_.backlogged() ? kMaxSleep : std::min(wait.timeout, kMaxSleep)};
}

[[gnu::flatten]] void PortLink::receive(std::span<rte_mbuf*> mbufs, bool from_port, Time now) {
  from_port_ = from_port;
  uint64_t frames = 0;
  uint64_t bytes = 0;
  const bool many_qps = group_.qps.many();
  wire::Packet packet{};
  for (rte_mbuf*& mbuf : mbufs) {
    RxQueue::prefetch_ahead(mbufs, mbuf);
    if (many_qps) prefetch_qp_ahead(mbufs, mbuf);
    const std::span<const uint8_t> frame = bytes_of(*mbuf);
    if (const FrameKind kind = wire::parse_frame(frame, self_, icrc_, packet); kind != FrameKind::roce)
        [[unlikely]] {
      sort_other(kind, packet, *mbuf, now);
      continue;
    }
    deliver(packet, mbuf, now);
    if (mbuf == nullptr) continue;  // the group that took it counts it
    ++frames;
    bytes += frame.size();
  }
  stats_.add(LinkStat::rx_frames, frames);
  stats_.add(LinkStat::rx_bytes, bytes);
  RxQueue::release(mbufs, from_port);
}

// It reads where IPv4 has the QP's number. A wrong guess costs only the prefetch.
void PortLink::prefetch_qp_ahead(std::span<rte_mbuf*> mbufs, rte_mbuf* const& current) {
  const auto next = static_cast<size_t>(&current - mbufs.data()) + RxQueue::kPrefetchOffset / 2;
  if (next >= mbufs.size() || mbufs[next]->data_len < sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth))
    return;
  const auto& bth = view<wire::Bth>(bytes_of(*mbufs[next]).data() + sizeof(wire::Ipv4UdpHeaders));
  if (const Qp* qp = group_.qps[bth.destination_qp()]) qp->prefetch();
}

void PortLink::deliver(wire::Packet& packet, rte_mbuf*& mbuf, Time now) {
  const uint32_t slot = packet.bth().destination_qp() == wire::kGsiQp ? slot_for_management(packet, *mbuf)
                                                                      : QpTable::slot_for(packet);
  if (slot != group_.slot) [[unlikely]]
    return pass_on(slot, packet, mbuf, now);
  packet.buffer = reinterpret_cast<void**>(&mbuf);
  deliver_here(packet, now);
  if (outlet_.extbuf_refs != nullptr && wire::is_response(packet.traits.operation)) [[unlikely]]
    end_loans(packet);
}

[[gnu::noinline]] void PortLink::end_loans(const wire::Packet& packet) {
  if (const Qp* qp = group_.qps[packet.bth().destination_qp()])
    outlet_.extbuf_refs->on_acknowledged(qp->path(), qp->path().qp.unacknowledged_psn());
}

// Any group can refuse a management message or an XRC request that is for none.
[[gnu::noinline]] void PortLink::pass_on(uint32_t slot, const wire::Packet& packet, rte_mbuf*& mbuf,
                                         Time now) {
  const bool is_own = handover_.has_group(slot);
  if (notifies_target(packet)) {
    notify_target(packet, now);
    share(*mbuf);
  } else if (is_own || (medium_.joined && guests_ == nullptr)) {
    if (handover_.give(mbuf, is_own ? slot : 0)) mbuf = nullptr;
  } else if (guests_ != nullptr && guests_->has(slot)) {
    stats_.add(guests_->give(slot, bytes_of(*mbuf)) ? LinkStat::rx_handed_over : LinkStat::rx_drop_hand_over);
  } else if (packet.traits.has_xrceth || packet.bth().destination_qp() == wire::kGsiQp) {
    deliver_here(packet, now);
  } else {
    group_.drop(packet, LinkStat::rx_drop_unknown_qp);
  }
}

[[gnu::noinline]] uint32_t PortLink::slot_for_management(const wire::Packet& packet, const rte_mbuf& mbuf) {
  const cm::Mad* mad = mad_in(packet);
  if (mad == nullptr) return group_.slot;
  if (cm::Recipient::needs_broadcast(*mad)) {
    share(mbuf);
    return group_.slot;
  }
  const cm::Recipient recipient = cm::Recipient::of(*mad);
  std::optional<uint32_t> slot = medium_.services.slot_for(recipient);
  if (slot || !medium_.joined) return slot.value_or(group_.slot);
  if (guests_ == nullptr) return 0;  // the first group knows the other processes
  try_quietly([&] {
    slot = shared_services_.slot_for(recipient, [this](uint32_t each) { return guests_->has(each); });
  });
  return slot.value_or(group_.slot);
}

[[gnu::noinline]] void PortLink::sort_other(FrameKind kind, const wire::Packet& packet, const rte_mbuf& mbuf,
                                            Time now) {
  const auto message = on_other(kind, packet, bytes_of(mbuf), now);
  if (message || kind == FrameKind::multicast) share(mbuf);
  if (!message || !from_port_) return;
  stats_.add(LinkStat::rx_arp);
  if (const auto answer = message->reply(self_); answer && !outlet_.send(*answer, now))
    stats_.add(LinkStat::tx_drop_port_stalled);
}

// What concerns every group is copied by the one that it came to, and to guests by the first.
void PortLink::share(const rte_mbuf& mbuf) {
  if (from_port_ || !Handover::is_copy(mbuf)) handover_.copy_to_others(mbuf);
  if (guests_ != nullptr) stats_.add(LinkStat::rx_drop_hand_over, guests_->give_all(bytes_of(mbuf)));
}

// A guest's frame goes where one of our own would. A full port holds the guests back, and loses nothing.
void PortLink::serve_guests(Time now) {
  guests_->publish();
  const uint32_t broken = guests_->poll(now, [&](std::span<const uint8_t> frame) {
    if (!outlet_.can_forward(now)) return false;
    wire::Packet packet;
    const wire::Mac to = view<wire::Ethernet>(frame.data()).destination;
    const bool to_members =
        (to[0] & 1) != 0 && wire::parse_frame(frame, self_, icrc_, packet) == FrameKind::multicast;
    using enum Egress;
    outlet_.forward(frame, to == self_.mac ? loopback : to_members ? multicast : link);
    return true;
  });
  stats_.add(LinkStat::rx_drop_broken_ring, broken);
  if (now < next_link_check_) return;
  next_link_check_ = now + kLinkCheckInterval;
  std::ignore = medium_.up();
}

Result<cm::Claim> PortLink::claim(const cm::Binding& binding, const cm::Binding* old) {
  auto own = medium_.services.claim(binding, old, group_.slot);
  if (!own || !medium_.joined) return own;
  return shared_services_.claim(binding, old).map([&](cm::Claim shared) -> cm::Claim {
    return std::make_shared<std::pair<cm::Claim, cm::Claim>>(std::move(*own), std::move(shared));
  });
}

}  // namespace rdmapmd::roce
