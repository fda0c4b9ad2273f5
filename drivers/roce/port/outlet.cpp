#include "roce/port/outlet.h"

#include "roce/device.h"
#include "roce/group.h"
#include "roce/mbufs.h"
#include "roce/port/attached.h"

namespace rdmapmd::roce {
namespace {

// Makes a raw mbuf hold a frame of `size` bytes, and returns the place for them.
uint8_t* prepare(rte_mbuf& mbuf, size_t size, size_t shift = 0) {
  uint8_t* frame = usual_frame_of(&mbuf) + shift;
  const auto offset = static_cast<uint16_t>(RTE_PKTMBUF_HEADROOM + shift);
  if (size < wire::kMinFrameSize) [[unlikely]] {
    std::memset(frame, 0, wire::kMinFrameSize);
    size = wire::kMinFrameSize;
  }
  // An mbuf that is right already stays shared with whoever last read it.
  if (mbuf.pkt_len != size || mbuf.data_len != size || mbuf.data_off != offset || mbuf.ol_flags != 0) {
    mbuf.data_off = offset;
    mbuf.ol_flags = 0;
    mbuf.pkt_len = mbuf.data_len = static_cast<uint16_t>(size);
  }
  return frame;
}

[[gnu::noinline]] void show_whole(const Tap& tap, const rte_mbuf& mbuf) {
  std::array<uint8_t, 8192> joined;
  tap.show(tap.context, rte_pktmbuf_read(&mbuf, 0, mbuf.pkt_len, joined.data()), mbuf.pkt_len);
}

}  // namespace

Outlet::Outlet(const Port& port, const Settings& settings, Group& group, Inboxes& inboxes)
    : loans(settings.zero_copy != 0 ? &group.adapter.keys.loans(group.slot) : nullptr),
      port_(port),
      group_(group),
      slot_(group.slot),
      vlan_(static_cast<uint16_t>(settings.vlan)),
      borrowed_(settings.borrowed),
      tap_(group.tap),
      clock_(group.clock),
      lane_(port.lane(slot_)),
      pool_(*lane_.frames),
      inboxes_(inboxes),
      icrc_(*settings.icrc),
      stats_(group.stats.link) {
  if (loans != nullptr) loans->open(settings.descriptors);
}

Outlet::~Outlet() {
  drop_backlog();
  if (loans != nullptr && !borrowed_) take_back_loans();
  drop_backlog();
  stats_.add(LinkStat::tx_drop_port_stalled, to_self_.count);
  to_self_.clear();
}

// No one else transmits on this queue, so the port would keep its last frames, and their regions, for ever.
void Outlet::take_back_loans() {
  const Time deadline = clock_.now() + kStallLimit;
  for (; loans->reach_into(nullptr, SIZE_MAX) && !port_.ethdev().removed() && clock_.now() < deadline;
       std::this_thread::yield())
    collect_loans(clock_.now());
  if (loans->reach_into(nullptr, SIZE_MAX)) port_.restart_tx_queue(slot_);
  // The first group is the last to end.
  if (group_.is_lead && group_.adapter.keys.is_lent({.length = SIZE_MAX})) port_.restart();
  loans->collect();
}

// Most PMDs free sent mbufs only when they need the descriptors again, and rte_eth_tx_done_cleanup() is
// missing or leaves the last few. So more frames follow. A switch drops them, since they are for their
// sender.
[[gnu::noinline]] void Outlet::send_padding(Time now) {
  constexpr uint16_t kLoopbackEtherType = 0x9000;
  if (now < next_padding_ || !can_send(now)) return;
  next_padding_ = now + std::chrono::milliseconds(1);
  const wire::Mac& own = port_.local_addresses().mac;
  for (rte_mbuf* mbuf : std::span(spares_.take(kBatch), kBatch)) {
    view<wire::Ethernet>(prepare(*mbuf, sizeof(wire::Ethernet))) = {own, own, kLoopbackEtherType};
    queue_for_port(mbuf);
  }
  stats_.add(LinkStat::tx_padding, kBatch);
  loans->on_padding(kBatch);
  push_backlog(now);
  spares_.restock();
}

void Outlet::show(const rte_mbuf& mbuf) const {
  if (tap_.show != nullptr) [[unlikely]]
    show_whole(tap_, mbuf);
}

// The tag goes into the headroom of one of our own mbufs, which cannot fail.
void Outlet::queue_for_port(rte_mbuf* mbuf) {
  if (vlan_ != 0) [[unlikely]] {
    mbuf->vlan_tci = vlan_;
    rte_vlan_insert(&mbuf);
  }
  show(*mbuf);
  to_port_.mbufs[to_port_.count++] = mbuf;
}

void Outlet::send(std::span<const wire::TxPacket> packets, Time now) {
  if (loans == nullptr) [[likely]]
    send_copies(packets);
  else
    send_lending(packets);
  push_backlog(now);
  spares_.restock();
}

void Outlet::send_lending(std::span<const wire::TxPacket> packets) {
  while (!packets.empty()) {
    const auto copied =
        static_cast<size_t>(std::ranges::find_if(packets, is_worth_attaching) - packets.begin());
    const size_t count = std::max<size_t>(copied, 1);
    if (copied != 0 || !send_attached(packets.front())) send_copies(packets.first(count));
    packets = packets.subspan(count);
  }
}

bool Outlet::send_attached(const wire::TxPacket& packet) {
  rte_mbuf* frame = loans->full() ? nullptr : attach(packet, *lane_.small_mbufs, icrc_);
  if (frame == nullptr) return false;
  loans->add(packet, *frame->next);
  stats_.add(LinkStat::tx_frames);
  stats_.add(LinkStat::tx_attached);
  stats_.add(LinkStat::tx_bytes, frame->pkt_len);
  queue_for_port(frame);
  return true;
}

[[gnu::flatten]] void Outlet::send_copies(std::span<const wire::TxPacket> packets) {
  if (packets.empty()) return;
  std::array<uint8_t*, kBatch> frames;
  uint64_t bytes = 0;
  rte_mbuf* const* mbufs = spares_.take(static_cast<uint32_t>(packets.size()));
  for (size_t i = 0; i < packets.size(); ++i) {
    const size_t size = wire::frame_size(packets[i]);
    // A vector store that straddles cache lines is several times slower.
    const size_t shift =
        packets[i].size >= wire::IcrcKernel::kMinCopy ? -wire::headers_size(packets[i]) % kCacheLine : 0;
    frames[i] = prepare(*mbufs[i], size, shift);
    bytes += size;
  }
  wire::write_frames(packets, frames.data(), icrc_);

  for (size_t i = 0; i < packets.size(); ++i) {
    if (way_of(packets[i]).exit == Way::Exit::link) [[likely]]
      queue_for_port(mbufs[i]);
    else
      send_elsewhere(mbufs[i], way_of(packets[i]).exit);
  }
  stats_.add(LinkStat::tx_frames, packets.size());
  stats_.add(LinkStat::tx_bytes, bytes);
}

void Outlet::forward(std::span<const uint8_t> frame, Way::Exit exit) {
  if (frame.size() + RTE_PKTMBUF_HEADROOM > rte_pktmbuf_data_room_size(&pool_))
    return stats_.add(LinkStat::rx_drop_malformed);
  rte_mbuf* mbuf = *spares_.take(1);
  std::ranges::copy(frame, prepare(*mbuf, frame.size()));
  if (exit == Way::Exit::link)
    queue_for_port(mbuf);
  else
    send_elsewhere(mbuf, exit);
}

[[gnu::noinline]] void Outlet::send_elsewhere(rte_mbuf* mbuf, Way::Exit exit) {
  if (exit == Way::Exit::loopback) {
    show(*mbuf);
    to_self_.mbufs[to_self_.count++] = mbuf;
  } else if (exit == Way::Exit::multicast) {
    inboxes_.give_copy(*mbuf, slot_);
    inboxes_.copy_to_others(*mbuf);
    queue_for_port(mbuf);
  } else {
    stats_.add(LinkStat::tx_drop_no_neighbour);
    rte_pktmbuf_free(mbuf);
  }
}

bool Outlet::send(const wire::ControlFrame& frame, Time now) {
  rte_mbuf* mbuf = to_port_.count < to_port_.mbufs.size() - kBatch ? rte_mbuf_raw_alloc(&pool_) : nullptr;
  if (mbuf == nullptr) return false;
  std::memcpy(prepare(*mbuf, frame.size), frame.bytes.data(), frame.size);
  queue_for_port(mbuf);
  stats_.add(LinkStat::tx_arp);
  push_backlog(now);
  return true;
}

size_t Outlet::take(std::span<rte_mbuf*> mbufs) {
  if (to_port_.count == 0) return 0;
  // The application may have set up its TX queues after it opened the device.
  if (!std::exchange(offloads_checked_, true) && !port_.ethdev().removed()) [[unlikely]] {
    if (try_quietly([this] { value_of(port_.refuse_fast_free()); }) != 0)
      port_.give_up("it has MBUF_FAST_FREE, and would free our frames into the wrong pool");
  }
  if (port_.ethdev().removed()) [[unlikely]]
    drop_backlog();
  const auto count = static_cast<uint32_t>(std::min<size_t>(mbufs.size(), to_port_.count));
  std::copy_n(to_port_.mbufs.begin(), count, mbufs.begin());
  to_port_.remove_first(count);
  return count;
}

// True if there is room for a batch.
bool Outlet::push_backlog(Time now) {
  if (to_self_.count != 0)
    to_self_.remove_first(rte_ring_mp_enqueue_burst(
        lane_.inbox, reinterpret_cast<void**>(to_self_.mbufs.data()), to_self_.count, nullptr));
  if (borrowed_ || to_port_.count == 0) return to_self_.count == 0 && to_port_.count <= kMostForApplication;

  const uint16_t sent =
      port_.ethdev().tx_burst(slot_, to_port_.mbufs.data(), static_cast<uint16_t>(to_port_.count));
  to_port_.remove_first(sent);
  stalled_since_ = sent != 0 ? transport::kNever : std::min(stalled_since_, now);
  if (sent == 0 && (now - stalled_since_ > kStallLimit || port_.ethdev().removed())) [[unlikely]]
    drop_backlog();
  return !backlogged();
}

void Outlet::drop_backlog() {
  stats_.add(LinkStat::tx_drop_port_stalled, to_port_.count);
  to_port_.clear();
}

void Outlet::Backlog::remove_first(uint32_t sent) {
  if (sent != count) std::copy(mbufs.begin() + sent, mbufs.begin() + count, mbufs.begin());
  count -= sent;
}

void Outlet::Backlog::clear() { rte_pktmbuf_free_bulk(mbufs.data(), std::exchange(count, 0)); }

}  // namespace rdmapmd::roce
