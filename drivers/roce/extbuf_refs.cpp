#include "roce/extbuf_refs.h"

#include "roce/mbufs.h"

namespace rdmapmd::roce {

void ExtbufRefs::add(const wire::TxPacket& packet, rte_mbuf& attached) {
  const uint32_t tail = tail_.load(std::memory_order_relaxed);
  Ref& ref = at(tail);
  rte_mbuf_refcnt_set(&attached, 2);
  ref.payload.store(reinterpret_cast<uintptr_t>(packet.payload), std::memory_order_relaxed);
  ref.attached.store(&attached, std::memory_order_relaxed);
  ref.route = packet.route;
  ref.psn = packet.bth.psn();
  tail_.store(tail + 1, std::memory_order_release);
}

void ExtbufRefs::on_acknowledged(const wire::Route& route, wire::Psn unacknowledged) {
  uint32_t end = head_;
  for (uint32_t index = end, tail = tail_; index != tail; ++index) {
    if (at(index).route != &route) continue;
    if (!at(index).psn.precedes(unacknowledged)) break;
    end = index + 1;
  }
  release_before(end);
}

void ExtbufRefs::on_disconnected(const wire::Route& route) {
  for (uint32_t index = head_, tail = tail_; index != tail; ++index)
    if (at(index).route == &route) at(index).route = nullptr;
}

void ExtbufRefs::collect() {
  uint32_t end = head_;
  while (end != tail_ && rte_mbuf_refcnt_read(at(end).attached) == 1) ++end;
  release_before(end);
  if (wants_padding() && empty()) padding_ = 0;
}

void ExtbufRefs::release_before(uint32_t end) {
  for (uint32_t index = head_; index != end; ++index) prefetch_both_lines(at(index).attached);
  for (uint32_t index = head_; index != end; ++index) rte_pktmbuf_free_seg(at(index).attached);
  head_.store(end, std::memory_order_release);
}

// The group may overwrite an entry during this scan, but only one that has ended. The mbuf's reference count
// is checked too, because the group that would call collect() may be gone.
bool ExtbufRefs::any_within(const void* start, size_t length) const {
  for (uint32_t index = head_, tail = tail_; index != tail; ++index) {
    const Ref& ref = ring_[index & (ring_.size() - 1)];
    if (ref.payload - reinterpret_cast<uintptr_t>(start) >= length || rte_mbuf_refcnt_read(ref.attached) == 1)
      continue;
    padding_ = static_cast<uint32_t>(ring_.size());
    return true;
  }
  return false;
}

}  // namespace rdmapmd::roce
