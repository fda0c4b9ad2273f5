#include "roce/port/link.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;
using wire::FrameKind;

// A port has no descriptor to sleep on, so a sleeper looks this often.
constexpr Time kLongestSleep = 100us;
constexpr Time kLinkCheckInterval = 1s;

std::span<const uint8_t> bytes_of(const rte_mbuf& mbuf) {
  return {rte_pktmbuf_mtod(&mbuf, const uint8_t*), mbuf.data_len};
}

}  // namespace

PortLink::PortLink(PortMedium& medium, Group& group)
    : FrameLink(medium, group),
      medium_(medium),
      guests_(group.leads ? medium.guests.get() : nullptr),
      icrc_(*medium.settings.icrc),
      queue_(*medium.port, group.slot, medium.settings, stats_, group.tap),
      shared_services_(medium.directory, group.slot) {}

void PortLink::poll(Time now) {
  if (const std::span<rte_mbuf*> mbufs = queue_.receive(); !mbufs.empty()) receive(mbufs, now);
  if (neighbours_.deadline() <= now) neighbours_.run_timers(now);
  if (guests_ != nullptr) serve_guests(now);
  if (queue_.backlogged()) queue_.can_send(now);
}

Link::Wait PortLink::prepare_wait(Time /*now*/) {
  if (guests_ == nullptr) return {-1, kLongestSleep};
  const Wait wait = guests_->prepare_wait();
  return {wait.fd, queue_.backlogged() ? kLongestSleep : std::min(wait.timeout, kLongestSleep)};
}

[[gnu::flatten]] void PortLink::receive(std::span<rte_mbuf*> mbufs, Time now) {
  uint64_t frames = 0;
  uint64_t bytes = 0;
  for (rte_mbuf*& mbuf : mbufs) {
    const std::span<const uint8_t> frame = bytes_of(*mbuf);
    wire::Packet packet;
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
  queue_.release(mbufs);
}

void PortLink::deliver(const wire::Packet& packet, rte_mbuf*& mbuf, Time now) {
  const uint32_t slot = packet.bth().destination_qp() == wire::kManagementQp ? slot_for_management(packet)
                                                                             : QpTable::slot_for(packet);
  if (slot == group_.slot) [[likely]]
    deliver_here(packet, now);
  else
    pass_on(slot, packet, mbuf, now);
}

// Any group can refuse a management message or an XRC request that is for none.
[[gnu::noinline]] void PortLink::pass_on(uint32_t slot, const wire::Packet& packet, rte_mbuf*& mbuf,
                                         Time now) {
  const std::vector<Usage>& slots = group_.adapter.slots;
  const bool is_own = slot < slots.size() && slots[slot].count() != 0;
  if (is_own || (medium_.guests && guests_ == nullptr)) {
    if (queue_.hand_over(mbuf, is_own ? slot : 0)) mbuf = nullptr;
  } else if (guests_ != nullptr && guests_->has(slot)) {
    stats_.add(guests_->give(slot, bytes_of(*mbuf)) ? LinkStat::rx_handed_over : LinkStat::rx_drop_hand_over);
  } else if (packet.traits.names_srq || packet.bth().destination_qp() == wire::kManagementQp) {
    deliver_here(packet, now);
  } else {
    group_.drop(packet, LinkStat::rx_drop_unknown_qp);
  }
}

[[gnu::noinline]] uint32_t PortLink::slot_for_management(const wire::Packet& packet) {
  const cm::Mad* mad = Management::mad_in(packet);
  if (mad == nullptr) return group_.slot;
  std::optional<uint32_t> slot = medium_.services.slot_for(*mad);
  if (!slot && medium_.guests) slot = shared_services_.slot_of(cm::Recipient::of(*mad).service);
  return slot.value_or(group_.slot);
}

[[gnu::noinline]] void PortLink::sort_other(FrameKind kind, const wire::Packet& packet, const rte_mbuf& mbuf,
                                            Time now) {
  const auto message = on_other(kind, packet, bytes_of(mbuf), now);
  if (!group_.leads || (!message && kind != FrameKind::multicast)) return;
  share(mbuf);
  if (!message) return;
  stats_.add(LinkStat::rx_arp);
  if (const auto answer = message->answer(self_)) queue_.send(*answer, now);
}

// What concerns every group comes to the first, and the others get copies.
void PortLink::share(const rte_mbuf& mbuf) {
  for (uint32_t slot = 1; slot < group_.adapter.slots.size(); ++slot)
    if (group_.adapter.slots[slot].count() != 0) queue_.hand_over_copy(mbuf, slot);
  if (guests_ != nullptr) stats_.add(LinkStat::rx_drop_hand_over, guests_->give_all(bytes_of(mbuf)));
}

// A guest's frame goes where one of our own would. A full port holds the guests back, and loses nothing.
void PortLink::serve_guests(Time now) {
  guests_->publish();
  const uint32_t broken = guests_->poll(now, [&](std::span<const uint8_t> frame) {
    if (!queue_.can_forward(now)) return false;
    wire::Packet packet;
    const wire::Mac to = view<wire::Ethernet>(frame.data()).destination;
    const bool to_members =
        (to[0] & 1) != 0 && wire::parse_frame(frame, self_, icrc_, packet) == FrameKind::multicast;
    using enum roce::Way::Exit;
    queue_.forward(frame, to == self_.mac ? loopback : to_members ? multicast : link);
    return true;
  });
  stats_.add(LinkStat::rx_drop_broken_ring, broken);
  if (now < next_link_check_) return;
  next_link_check_ = now + kLinkCheckInterval;
  std::ignore = medium_.up();
}

Result<> PortLink::claim(uint64_t service) {
  if (medium_.guests) RDMAPMD_TRY(shared_services_.claim(service));
  return medium_.services.claim(service, group_.slot);
}

void PortLink::release(uint64_t service) {
  medium_.services.release(service);
  shared_services_.release(service);
}

}  // namespace rdmapmd::roce
