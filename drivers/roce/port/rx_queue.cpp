#include "roce/port/rx_queue.h"

#include "roce/port/zero_copy.h"

#include "wire/neighbour.h"

namespace rdmapmd::roce {
namespace {

constexpr uint16_t kVlanIds = 4096;

// What one of the application's frames is to this device.
enum class FrameClass : uint8_t { none, unicast, multicast, discovery };

// This reads only the first segment, and changes nothing, because the frame may stay with the application.
FrameClass classify(const rte_mbuf& mbuf, const wire::LocalAddresses& self, uint16_t vlan) {
  using enum FrameClass;
  using namespace wire;
  std::span frame = bytes_of(mbuf);
  uint16_t tag = (mbuf.ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 ? mbuf.vlan_tci : 0;
  if (frame.size() > sizeof(Ipv4UdpHeaders) && view<Ethernet>(frame.data()).type == RTE_ETHER_TYPE_VLAN &&
      tag == 0) {
    tag = view<Be16>(&frame[sizeof(Ethernet)]);
    frame = frame.subspan(sizeof(rte_vlan_hdr));
  }
  if (frame.size() < sizeof(Ipv4UdpHeaders) || tag % kVlanIds != vlan) return none;

  const auto& v4 = view<Ipv4UdpHeaders>(frame.data());
  if (v4.ethernet.type == Ethernet::kIpv4) {
    if (v4.ip.version_and_size != Ipv4::kVersion4NoOptions || v4.ip.protocol != Ipv4::kUdp ||
        (v4.ip.fragment & Ipv4::kFragmentBits) != 0 || v4.udp.destination_port != kRocePort)
      return none;
    return v4.ip.destination == self.ip                    ? unicast
           : Address::of(v4.ip.destination).is_multicast() ? multicast
                                                           : none;
  }
  if (v4.ethernet.type == Ethernet::kIpv6 && frame.size() >= sizeof(Ipv6UdpHeaders)) {
    const auto& v6 = view<Ipv6UdpHeaders>(frame.data());
    if (v6.ip.next_header == Ipv4::kUdp && v6.udp.destination_port == kRocePort)
      return v6.ip.destination == self.ip6 ? unicast : v6.ip.destination.is_multicast() ? multicast : none;
  }
  return NeighbourMessage::parse(frame) ? discovery : none;
}

// Each pass takes one segment of every chain, so that the cache misses of different chains overlap.
void prefetch_chains(std::array<rte_mbuf*, config::kBurst> segments, uint32_t count) {
  while (count != 0) {
    const std::span level(segments.data(), std::exchange(count, 0));
    for (rte_mbuf* segment : level) prefetch_both_lines(segment);
    for (rte_mbuf* segment : level) {
      rte_prefetch0(rte_pktmbuf_mtod(segment, void*));
      if (segment->next != nullptr) segments[count++] = segment->next;
    }
  }
}

}  // namespace

RxQueue::RxQueue(const Port& port, uint16_t slot, const Settings& settings, Counters<LinkStat>& stats,
                 const Tap& tap)
    : self_(port.local_addresses()),
      ethdev_(port.ethdev()),
      slot_(slot),
      vlan_(static_cast<uint16_t>(settings.vlan)),
      tap_(tap),
      pools_(port.pools(slot)),
      pool_(*pools_.frames),
      handover_ring_(*pools_.handover_ring),
      stats_(stats) {
  stats_.add(LinkStat::rx_drop_hand_over, pools_.drain_handover_ring());
}

RxQueue::~RxQueue() { stats_.add(LinkStat::rx_drop_hand_over, pools_.drain_handover_ring()); }

void RxQueue::prefetch_start(Burst mbufs) {
  for (rte_mbuf* mbuf : mbufs.first(std::min(mbufs.size(), kPrefetchOffset))) prefetch(mbuf);
#pragma GCC unroll 8
  for (const rte_mbuf* mbuf : mbufs) rte_prefetch0(mbuf);
}

RxQueue::Burst RxQueue::dequeue() {
  const Burst mbufs(burst_.data(),
                    rte_ring_sc_dequeue_burst(&handover_ring_, reinterpret_cast<void**>(burst_.data()),
                                              config::kBurst, nullptr));
  prefetch_start(mbufs);
  return mbufs;
}

RxQueue::Burst RxQueue::from_application(Burst mbufs, rte_mbuf**& left, bool with_discovery) {
  uint32_t count = 0;
  prefetch_start(mbufs);
  for (rte_mbuf* const& mbuf : mbufs) {
    prefetch_ahead(mbufs, mbuf);
    const FrameClass frame_class = classify(*mbuf, self_, vlan_);
    if (frame_class == FrameClass::unicast) [[likely]] {
      burst_[count++] = mbuf;
      continue;
    }
    *left++ = mbuf;
    if (frame_class == FrameClass::none || (frame_class == FrameClass::discovery && !with_discovery))
      continue;
    if (rte_mbuf* copy = rte_pktmbuf_copy(mbuf, &pool_, 0, UINT32_MAX))
      burst_[count++] = copy;
    else
      stats_.add(LinkStat::rx_drop_hand_over);
  }
  return admit(count);
}

RxQueue::Burst RxQueue::admit(uint32_t count) {
  const Burst mbufs(burst_.data(), count);
  prefetch_start(mbufs);
  uint16_t segments = 1;
#pragma GCC unroll 8
  for (const rte_mbuf* mbuf : mbufs) segments |= mbuf->nb_segs;
  if (segments != 1) [[unlikely]]
    count = linearize_burst(count);
  if (vlan_ != 0 || tap_.show != nullptr) [[unlikely]]
    count = capture_and_strip_vlan(count);
  return mbufs.first(count);
}

// A frame that does not fit is truncated, and later dropped as malformed.
bool RxQueue::linearize(rte_mbuf*& mbuf) {
  rte_mbuf* chain = mbuf;
  mbuf = rte_pktmbuf_copy(chain, &pool_, 0, rte_pktmbuf_data_room_size(&pool_) - RTE_PKTMBUF_HEADROOM);
  rte_pktmbuf_free(chain);
  if (mbuf == nullptr) stats_.add(LinkStat::rx_drop_hand_over);
  return mbuf != nullptr;
}

uint32_t RxQueue::linearize_burst(uint32_t count) {
  prefetch_chains(burst_, count);
  const bool may_keep_chains = vlan_ == 0 && tap_.show == nullptr;
  uint32_t kept = 0;
  for (rte_mbuf* mbuf : std::span(burst_).first(count))
    if (mbuf->nb_segs == 1 || (may_keep_chains && is_attached_chain(*mbuf)) || linearize(mbuf))
      burst_[kept++] = mbuf;
  return kept;
}

// Shows each frame to the tap, and keeps those of the device's VLAN. An application's port may have stripped
// the tag already.
uint32_t RxQueue::capture_and_strip_vlan(uint32_t count) {
  uint32_t kept = 0;
  for (rte_mbuf* mbuf : std::span(burst_).first(count)) {
    if (tap_.show != nullptr) tap_.show(tap_.context, bytes_of(*mbuf).data(), mbuf->data_len);
    const auto stripped = [mbuf] {
      return (mbuf->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 ||
             (mbuf->data_len >= sizeof(wire::Ipv4UdpHeaders) && rte_vlan_strip(mbuf) == 0);
    };
    if (vlan_ == 0 || (stripped() && mbuf->vlan_tci % kVlanIds == vlan_)) {
      burst_[kept++] = mbuf;
    } else {
      stats_.add(LinkStat::rx_drop_misaddressed);
      rte_pktmbuf_free(mbuf);
    }
  }
  return kept;
}

// This avoids rte_pktmbuf_free_bulk(), which needlessly reads the second cache line of each simple mbuf.
void RxQueue::release(Burst mbufs, bool through_cache) {
  for (auto first = mbufs.begin(); first != mbufs.end();) {
    if (*first == nullptr || !is_exclusive_direct(**first)) [[unlikely]] {
      rte_pktmbuf_free(*first++);
      continue;
    }
    rte_mempool* pool = (*first)->pool;
    auto end = first + 1;
    while (end != mbufs.end() && *end != nullptr && (*end)->pool == pool && is_exclusive_direct(**end)) ++end;
    rte_mempool_generic_put(pool, reinterpret_cast<void**>(&*first), static_cast<unsigned>(end - first),
                            through_cache ? rte_mempool_default_cache(pool, rte_lcore_id()) : nullptr);
    first = end;
  }
}

}  // namespace rdmapmd::roce
