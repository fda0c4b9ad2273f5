#include "roce/port/link.h"

#include "roce/qp.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;
using wire::FrameKind;

// A port has no descriptor to sleep on, so a sleeper looks this often.
constexpr Time kLongestSleep = 100us;

std::span<const uint8_t> bytes_of(const rte_mbuf& mbuf) {
  return {rte_pktmbuf_mtod(&mbuf, const uint8_t*), mbuf.data_len};
}

}  // namespace

PortLink::PortLink(PortMedium& medium, Group& group)
    : medium_(medium),
      group_(group),
      stats_(group.stats.link),
      self_(medium.facts.station),
      icrc_(*medium.settings.icrc),
      queue_(*medium.port, group.slot, medium.settings, stats_, group.tap),
      neighbours_(self_, queue_, group.scheduler) {}

void PortLink::poll(Time now) {
  if (const std::span<rte_mbuf*> mbufs = queue_.receive(); !mbufs.empty()) receive(mbufs, now);
  if (neighbours_.deadline() <= now) neighbours_.run_timers(now);
  if (queue_.backlogged()) queue_.can_send(now);
}

Link::Wait PortLink::prepare_wait(Time /*now*/) { return {-1, kLongestSleep}; }

[[gnu::flatten]] void PortLink::receive(std::span<rte_mbuf*> mbufs, Time now) {
  uint64_t frames = 0;
  uint64_t bytes = 0;
  for (rte_mbuf*& mbuf : mbufs) {
    const std::span<const uint8_t> frame = bytes_of(*mbuf);
    wire::Packet packet;
    if (const FrameKind kind = wire::parse_frame(frame, self_, icrc_, packet); kind != FrameKind::roce)
        [[unlikely]] {
      on_other(kind, packet, *mbuf, now);
      continue;
    }
    deliver(packet, mbuf, now);
    if (mbuf == nullptr) continue;  // the group that took it counts it
    ++frames;
    bytes += frame.size();
  }
  stats_.add(LinkStat::rx_frames, frames);
  stats_.add(LinkStat::rx_bytes, bytes);
  queue_.release(mbufs);
}

void PortLink::deliver(const wire::Packet& packet, rte_mbuf*& mbuf, Time now) {
  const uint32_t number = packet.bth().destination_qp();
  const uint32_t slot =
      number == wire::kManagementQp ? slot_for_management(packet) : QpTable::slot_of(number);
  if (slot == group_.slot) [[likely]]
    return group_.deliver(packet, now,
                          [&packet](const Path& path) { return path.leads_back_from(packet.ip()); });
  const std::vector<Usage>& slots = group_.adapter.slots;
  if (slot >= slots.size() || slots[slot].count() == 0)
    return group_.drop(packet, LinkStat::rx_drop_unknown_qp);
  if (queue_.hand_over(mbuf, slot)) mbuf = nullptr;
}

// Any group can refuse a message that is for none.
[[gnu::noinline]] uint32_t PortLink::slot_for_management(const wire::Packet& packet) {
  const cm::Mad* mad = Management::mad_in(packet);
  if (mad == nullptr) return group_.slot;
  const uint32_t slot = medium_.services.slot_for(*mad).value_or(group_.slot);
  return slot < group_.adapter.slots.size() && group_.adapter.slots[slot].count() != 0 ? slot : group_.slot;
}

[[gnu::noinline]] void PortLink::on_other(FrameKind kind, const wire::Packet& packet, const rte_mbuf& mbuf,
                                          Time now) {
  switch (kind) {
    case FrameKind::multicast: share(mbuf); return group_.deliver_to_members(packet, now);
    case FrameKind::discovery: return on_discovery(mbuf, now);
    case FrameKind::other_protocol: return stats_.add(LinkStat::rx_drop_other_protocol);
    case FrameKind::misaddressed: return stats_.add(LinkStat::rx_drop_misaddressed);
    case FrameKind::wrong_pkey: return stats_.add(LinkStat::rx_drop_pkey);
    default: return stats_.add(LinkStat::rx_drop_malformed);
  }
}

void PortLink::on_discovery(const rte_mbuf& mbuf, Time now) {
  const auto message = wire::Discovery::parse(bytes_of(mbuf));
  const bool arp = view<wire::Ethernet>(bytes_of(mbuf).data()).type == wire::Ethernet::kArp;
  if (!message) return stats_.add(arp ? LinkStat::rx_drop_malformed : LinkStat::rx_drop_other_protocol);
  neighbours_.learn(*message, now);
  if (!group_.leads) return;
  stats_.add(LinkStat::rx_arp);
  share(mbuf);
  if (const auto answer = message->answer(self_)) queue_.send(*answer, now);
}

// What concerns every group comes to the first, and the others get copies.
void PortLink::share(const rte_mbuf& mbuf) {
  for (uint32_t slot = 1; group_.leads && slot < group_.adapter.slots.size(); ++slot)
    if (group_.adapter.slots[slot].count() != 0) queue_.hand_over_copy(mbuf, slot);
}

void PortLink::connect(Path& path, const transport::Destination& peer, uint32_t /*peer_qp*/) {
  path.set_way({self_, peer});
  neighbours_.attach(path, medium_.settings.next_hop(peer.address));
}

transport::Router::Way PortLink::way_to(const transport::Destination& destination, uint32_t /*qp*/,
                                        uint32_t index, Time now) {
  roce::Way& way = datagram_ways_[index] = {self_, destination};
  if (!destination.address.is_multicast())
    return {&way, neighbours_.direct(way, medium_.settings.next_hop(destination.address), now)};
  way.exit = roce::Way::Exit::multicast;
  way.set_next_hop(destination.address.multicast_mac());
  return {&way};
}

}  // namespace rdmapmd::roce
