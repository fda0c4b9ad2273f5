#include "roce/group.h"

#include "roce/cq.h"
#include "roce/qp.h"
#include "roce/srq.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;
using wire::FrameKind;

// A poll sends little more than it receives, so that two busy ends do not overrun each other.
constexpr uint32_t kBatchesPerPoll = 2;
constexpr uint32_t kBatchesPerFlush = 8;
constexpr Time kPortCheckInterval = 100ms;
// A port has no descriptor to sleep on, so a sleeper looks this often.
constexpr Time kLongestSleep = 100us;

std::span<const uint8_t> bytes_of(const rte_mbuf& mbuf) {
  return {rte_pktmbuf_mtod(&mbuf, const uint8_t*), mbuf.data_len};
}

}  // namespace

Group::Group(Device& owner, uint16_t slot)
    : rdmapmd::Group(owner),
      adapter(owner),
      stats(owner.stats_of_slot[slot]),
      scheduler(owner.memory, owner.keys.table(), stats.transport),
      qps(owner.memory, slot),
      link(*owner.port, slot, *owner.settings.icrc, stats.link),
      neighbours(owner.port->station(), link),
      slot_(slot),
      self_(owner.port->station()),
      icrc_(*owner.settings.icrc),
      activity_(owner.keys.activity(slot)),
      of_slot_(&owner.slots[slot]),
      port_events_(events, {.element = {.port = 1}}),
      port_up_(owner.port->link().link_status == RTE_ETH_LINK_UP) {}

// Frames come before timers, so that an lcore that was held up finds its ACKs before it gives up on them.
void Group::progress() {
  const Activity::Scope scope(activity_);
  const Time now = clock.now();
  pool_fed_srqs.for_each([](Srq& srq) { srq.refill(); });
  if (const std::span<rte_mbuf*> mbufs = link.receive(); !mbufs.empty()) receive(mbufs, now);
  if (scheduler.deadline() <= now) scheduler.run_timers(now);
  if (neighbours.deadline() <= now) neighbours.run_timers(now);
  transmit(kBatchesPerPoll, now);
}

void Group::flush() {
  const Activity::Scope scope(activity_);
  transmit(kBatchesPerFlush, clock.now());
}

void Group::transmit(uint32_t batches, Time now) {
  while (batches-- != 0 && link.can_send(now) && scheduler.has_output()) {
    batch_.clear();
    scheduler.fill(batch_, now);
    if (batch_.size() != 0) link.send(batch_.packets(), now);
  }
}

[[gnu::flatten]] void Group::receive(std::span<rte_mbuf*> mbufs, Time now) {
  uint64_t frames = 0;
  uint64_t bytes = 0;
  for (rte_mbuf*& mbuf : mbufs) {
    const std::span<const uint8_t> frame = bytes_of(*mbuf);
    wire::Packet packet;
    if (const FrameKind kind = wire::parse_frame(frame, self_, icrc_, packet); kind != FrameKind::roce)
        [[unlikely]] {
      on_other(kind, *mbuf, now);
      continue;
    }
    deliver(packet, mbuf, now);
    if (mbuf == nullptr) continue;  // the group that took it counts it
    ++frames;
    bytes += frame.size();
  }
  stats.link.add(LinkStat::rx_frames, frames);
  stats.link.add(LinkStat::rx_bytes, bytes);
  link.release(mbufs);
}

void Group::deliver(const wire::Packet& packet, rte_mbuf*& mbuf, Time now) {
  const uint32_t number = packet.bth().destination_qp();
  if (const uint32_t slot = QpTable::slot_of(number); slot != slot_) [[unlikely]] {
    if (slot >= adapter.slots.size() || adapter.slots[slot].count() == 0)
      return drop(packet, LinkStat::rx_drop_unknown_qp);
    if (link.hand_over(mbuf, slot)) mbuf = nullptr;
    return;
  }
  Qp* qp = qps[number];
  if (qp == nullptr) [[unlikely]]
    return drop(packet, LinkStat::rx_drop_unknown_qp);
  if (packet.source() != qp->peer()) [[unlikely]]
    return drop(packet, LinkStat::rx_drop_wrong_peer);
  qp->on_packet(packet, now);
}

// Damage is the likelier cause, and the one to report.
void Group::drop(const wire::Packet& packet, LinkStat cause) {
  if (packet.intact())
    stats.link.add(cause);
  else
    stats.transport.add(transport::Stat::rx_drop_icrc);
}

[[gnu::noinline]] void Group::on_other(FrameKind kind, const rte_mbuf& mbuf, Time now) {
  switch (kind) {
    case FrameKind::other_protocol: return stats.link.add(LinkStat::rx_drop_other_protocol);
    case FrameKind::misaddressed: return stats.link.add(LinkStat::rx_drop_misaddressed);
    case FrameKind::wrong_pkey: return stats.link.add(LinkStat::rx_drop_pkey);
    default:
      if (const wire::ArpFrame* arp = wire::ArpFrame::parse(bytes_of(mbuf))) return on_arp(*arp, mbuf, now);
      return stats.link.add(LinkStat::rx_drop_malformed);
  }
}

// ARP is not hashed, so it comes on the first queue. That group answers, and the others get copies.
void Group::on_arp(const wire::ArpFrame& arp, const rte_mbuf& mbuf, Time now) {
  neighbours.learn(arp.sender(), now);
  if (!leads) return;
  stats.link.add(LinkStat::rx_arp);
  link.hand_over_copies(mbuf);
  if (arp.operation == wire::ArpFrame::kRequest && arp.target_ip == self_.ip)
    link.send(wire::ArpFrame::reply(self_, arp.sender()), now);
}

rdmapmd_wait Group::prepare_wait() {
  const Time until_timer = std::min(scheduler.deadline(), neighbours.deadline()) - clock.now();
  const bool busy = scheduler.has_output() && !link.backlogged();
  return {.fd = -1, .timeout_ns = busy ? 0 : std::clamp<Time>(until_timer, 0ns, kLongestSleep).count()};
}

void Group::collect_events() {
  const Time now = clock.now();
  if (!leads || now < next_port_check_) return;
  next_port_check_ = now + kPortCheckInterval;
  const bool up = adapter.port->link().link_status == RTE_ETH_LINK_UP;
  if (std::exchange(port_up_, up) != up) port_events_.raise(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

Made<rdmapmd::Cq> Group::create_cq(rdmapmd_cq_init& init) { return std::make_unique<Cq>(*this, init); }

Made<rdmapmd::Srq> Group::create_srq(rdmapmd_srq_init& init) {
  init.attr.max_sge = std::max(init.attr.max_sge, 1U);
  return std::make_unique<Srq>(*this, init);
}

Made<rdmapmd::Qp> Group::create_qp(rdmapmd_qp_init& init) {
  const auto number = qps.free_number();
  if (!number) return fail(ENOMEM, "the poll group has its limit of {} QPs", config::kMaxQps);
  Qp::grant(init);
  return std::make_unique<Qp>(*this, init, *number);
}

}  // namespace rdmapmd::roce
