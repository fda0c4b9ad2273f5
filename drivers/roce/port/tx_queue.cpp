#include "roce/port/tx_queue.h"

#include "roce/mbufs.h"
#include "roce/port/zero_copy.h"

namespace rdmapmd::roce {
namespace {

constexpr unsigned kPriorityShift = 13;

// Sets up a raw mbuf for a frame of `size` bytes, padded to Ethernet's minimum, and returns its data.
uint8_t* prepare(rte_mbuf& mbuf, size_t size, size_t shift = 0) {
  uint8_t* frame = default_data_of(&mbuf) + shift;
  const auto offset = static_cast<uint16_t>(RTE_PKTMBUF_HEADROOM + shift);
  if (size < wire::kMinFrameSize) [[unlikely]] {
    std::memset(frame, 0, wire::kMinFrameSize);
    size = wire::kMinFrameSize;
  }
  // The stores are skipped if they would change nothing, so that the cache line stays shared with its last
  // reader.
  if (mbuf.pkt_len != size || mbuf.data_len != size || mbuf.data_off != offset || mbuf.ol_flags != 0) {
    mbuf.data_off = offset;
    mbuf.ol_flags = 0;
    mbuf.pkt_len = mbuf.data_len = static_cast<uint16_t>(size);
  }
  return frame;
}

[[gnu::noinline]] void capture_chain(const Tap& tap, const rte_mbuf& mbuf) {
  std::array<uint8_t, 8192> linear;
  tap.show(tap.context, rte_pktmbuf_read(&mbuf, 0, mbuf.pkt_len, linear.data()), mbuf.pkt_len);
}

}  // namespace

TxQueue::TxQueue(const Port& port, const Settings& settings, GroupContext& context, Handover& handover)
    : extbuf_refs(settings.zero_copy != 0 ? &context.extbuf_refs() : nullptr),
      port_(port),
      context_(context),
      slot_(context.slot),
      vlan_tci_(static_cast<uint16_t>(settings.priority << kPriorityShift | settings.vlan)),
      app_owned_(settings.app_owned),
      tap_(context.tap),
      clock_(context.clock),
      pools_(port.pools(slot_)),
      pool_(*pools_.frames),
      handover_(handover),
      icrc_(*settings.icrc),
      stats_(context.stats.link) {
  if (extbuf_refs != nullptr) extbuf_refs->open(settings.descriptors);
}

TxQueue::~TxQueue() {
  drop_backlog();
  if (extbuf_refs != nullptr && !app_owned_) drain_extbufs();
  drop_backlog();
  stats_.add(LinkStat::tx_drop_port_stalled, to_self_.count);
  to_self_.clear();
}

// Nothing else transmits on this queue, so the PMD would keep its last mbufs, and their MRs busy, for ever.
void TxQueue::drain_extbufs() {
  const Time deadline = clock_.now() + kStallLimit;
  for (; extbuf_refs->any_within(nullptr, SIZE_MAX) && !port_.ethdev().removed() && clock_.now() < deadline;
       std::this_thread::yield())
    reclaim_extbufs(clock_.now());
  if (extbuf_refs->any_within(nullptr, SIZE_MAX)) port_.restart_tx_queue(slot_);
  // The lead group is the last to be destroyed, so restarting the port disturbs no other.
  if (context_.is_lead && context_.device.keys.is_referenced_by_port({.length = SIZE_MAX})) port_.restart();
  extbuf_refs->collect();
}

// Most PMDs free sent mbufs only when they need the descriptors again, and rte_eth_tx_done_cleanup() is
// either missing or leaves the last few. So padding frames use up the descriptors. They are addressed to the
// port's own MAC address, so a switch drops them.
[[gnu::noinline]] void TxQueue::send_padding(Time now) {
  constexpr uint16_t kLoopbackEtherType = 0x9000;
  if (now < next_padding_ || !can_send(now)) return;
  next_padding_ = now + std::chrono::milliseconds(1);
  const wire::Mac& own = port_.local_addresses().mac;
  for (rte_mbuf* mbuf : std::span(mbuf_cache_.take(kBatch), kBatch)) {
    view<wire::Ethernet>(prepare(*mbuf, sizeof(wire::Ethernet))) = {own, own, kLoopbackEtherType};
    queue_for_port(mbuf);
  }
  stats_.add(LinkStat::tx_padding, kBatch);
  extbuf_refs->on_padding(kBatch);
  push_backlog(now);
  mbuf_cache_.refill();
}

void TxQueue::capture(const rte_mbuf& mbuf) const {
  if (tap_.show != nullptr) [[unlikely]]
    capture_chain(tap_, mbuf);
}

// rte_vlan_insert() cannot fail here, because the mbuf is our own and has headroom.
void TxQueue::queue_for_port(rte_mbuf* mbuf) {
  if (vlan_tci_ != 0) [[unlikely]] {
    mbuf->vlan_tci = vlan_tci_;
    rte_vlan_insert(&mbuf);
  }
  capture(*mbuf);
  to_port_.mbufs[to_port_.count++] = mbuf;
}

void TxQueue::send(std::span<const wire::TxPacket> packets, Time now) {
  if (extbuf_refs == nullptr) [[likely]]
    send_copies(packets);
  else
    send_zero_copy(packets);
  push_backlog(now);
  mbuf_cache_.refill();
}

void TxQueue::send_zero_copy(std::span<const wire::TxPacket> packets) {
  while (!packets.empty()) {
    packets = packets.subspan(send_attached(packets));
    if (packets.empty()) return;
    const auto copied =
        std::span(packets.begin(), std::find_if(packets.begin() + 1, packets.end(), suits_zero_copy));
    send_copies(copied);
    packets = packets.subspan(copied.size());
  }
}

// Returns how many of the leading packets it has sent.
size_t TxQueue::send_attached(std::span<const wire::TxPacket> packets) {
  std::array<rte_mbuf*, kBatch> frames;
  const size_t count = attach_payloads(packets.first(std::min(packets.size(), extbuf_refs->room())),
                                       *pools_.small_mbufs, icrc_, frames.data());
  for (size_t i = 0; i < count; ++i) {
    extbuf_refs->add(packets[i], *frames[i]->next);
    stats_.add(LinkStat::tx_bytes, frames[i]->pkt_len);
    queue_for_port(frames[i]);
  }
  stats_.add(LinkStat::tx_frames, count);
  stats_.add(LinkStat::tx_attached, count);
  return count;
}

[[gnu::flatten]] void TxQueue::send_copies(std::span<const wire::TxPacket> packets) {
  if (packets.empty()) return;
  std::array<uint8_t*, kBatch> frames;
  uint64_t bytes = 0;
  rte_mbuf* const* mbufs = mbuf_cache_.take(static_cast<uint32_t>(packets.size()));
  bool all_plain = vlan_tci_ == 0 && tap_.show == nullptr;
  for (size_t i = 0; i < packets.size(); ++i) {
    const size_t size = wire::frame_size(packets[i]);
    if (route_of(packets[i]).egress != Egress::link) [[unlikely]]
      all_plain = false;
    // A large payload is aligned, because a vector store that straddles cache lines is several times slower.
    const size_t shift =
        packets[i].size >= wire::IcrcKernel::kMinCopy ? -wire::headers_size(packets[i]) % kCacheLine : 0;
    frames[i] = prepare(*mbufs[i], size, shift);
    bytes += size;
  }
  wire::write_frames(packets, frames.data(), icrc_);

  if (all_plain) [[likely]] {
    const uint32_t first =
        std::exchange(to_port_.count, to_port_.count + static_cast<uint32_t>(packets.size()));
    std::copy_n(mbufs, packets.size(), &to_port_.mbufs[first]);
  } else {
    for (size_t i = 0; i < packets.size(); ++i) queue(mbufs[i], route_of(packets[i]).egress);
  }
  stats_.add(LinkStat::tx_frames, packets.size());
  stats_.add(LinkStat::tx_bytes, bytes);
}

void TxQueue::forward(std::span<const uint8_t> frame, Egress egress) {
  if (frame.size() + RTE_PKTMBUF_HEADROOM > rte_pktmbuf_data_room_size(&pool_))
    return stats_.add(LinkStat::rx_drop_malformed);
  rte_mbuf* mbuf = *mbuf_cache_.take(1);
  std::ranges::copy(frame, prepare(*mbuf, frame.size()));
  queue(mbuf, egress);
}

void TxQueue::queue(rte_mbuf* mbuf, Egress egress) {
  if (egress == Egress::link)
    queue_for_port(mbuf);
  else
    send_special(mbuf, egress);
}

// Handles a frame that is looped back, is multicast, or has no resolved next hop.
[[gnu::noinline]] void TxQueue::send_special(rte_mbuf* mbuf, Egress egress) {
  if (egress == Egress::loopback) {
    capture(*mbuf);
    to_self_.mbufs[to_self_.count++] = mbuf;
  } else if (egress == Egress::multicast) {
    handover_.enqueue_copy(*mbuf, slot_);
    handover_.copy_to_others(*mbuf);
    queue_for_port(mbuf);
  } else {
    stats_.add(LinkStat::tx_drop_no_neighbour);
    rte_pktmbuf_free(mbuf);
  }
}

bool TxQueue::send(const wire::ControlFrame& frame, Time now) {
  rte_mbuf* mbuf = to_port_.count < to_port_.mbufs.size() - kBatch ? rte_mbuf_raw_alloc(&pool_) : nullptr;
  if (mbuf == nullptr) return false;
  std::memcpy(prepare(*mbuf, frame.size), frame.bytes.data(), frame.size);
  queue_for_port(mbuf);
  stats_.add(LinkStat::tx_arp);
  push_backlog(now);
  return true;
}

size_t TxQueue::dequeue(std::span<rte_mbuf*> mbufs) {
  if (to_port_.count == 0) return 0;
  // The application may have set up its TX queues after it opened the device.
  if (!std::exchange(offloads_checked_, true) && !port_.ethdev().removed()) [[unlikely]] {
    if (try_quietly([this] { value_of(port_.reject_fast_free()); }) != 0)
      port_.fail_device("it has MBUF_FAST_FREE, and would free our frames into the wrong pool");
  }
  if (port_.ethdev().removed()) [[unlikely]]
    drop_backlog();
  const auto count = static_cast<uint32_t>(std::min<size_t>(mbufs.size(), to_port_.count));
  std::copy_n(to_port_.mbufs.begin(), count, mbufs.begin());
  to_port_.remove_first(count);
  return count;
}

// Returns true if the backlog then has room for a batch.
bool TxQueue::push_backlog(Time now) {
  if (to_self_.count != 0)
    to_self_.remove_first(rte_ring_mp_enqueue_burst(
        pools_.handover_ring, reinterpret_cast<void**>(to_self_.mbufs.data()), to_self_.count, nullptr));
  if (app_owned_ || to_port_.count == 0) return to_self_.count == 0 && to_port_.count <= kMaxForApplication;

  const uint16_t sent =
      port_.ethdev().tx_burst(slot_, to_port_.mbufs.data(), static_cast<uint16_t>(to_port_.count));
  to_port_.remove_first(sent);
  stalled_since_ = sent != 0 ? transport::kNever : std::min(stalled_since_, now);
  if (sent == 0 && (now - stalled_since_ > kStallLimit || port_.ethdev().removed())) [[unlikely]]
    drop_backlog();
  return !backlogged();
}

void TxQueue::drop_backlog() {
  stats_.add(LinkStat::tx_drop_port_stalled, to_port_.count);
  to_port_.clear();
}

void TxQueue::Backlog::remove_first(uint32_t sent) {
  if (sent != count) std::copy(mbufs.begin() + sent, mbufs.begin() + count, mbufs.begin());
  count -= sent;
}

void TxQueue::Backlog::clear() { rte_pktmbuf_free_bulk(mbufs.data(), std::exchange(count, 0)); }

}  // namespace rdmapmd::roce
