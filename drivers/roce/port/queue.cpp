#include "roce/port/queue.h"

#include "support/prefetch.h"

namespace rdmapmd::roce {
namespace {

// From the layout of our own pool, so that the mbuf need not be read first.
uint8_t* buffer_of(rte_mbuf* mbuf) { return reinterpret_cast<uint8_t*>(mbuf + 1); }

// Makes a raw mbuf hold a frame of `size` bytes, and returns the place for them.
uint8_t* prepare(rte_mbuf& mbuf, size_t size) {
  uint8_t* frame = buffer_of(&mbuf) + RTE_PKTMBUF_HEADROOM;
  if (size < wire::kMinFrameSize) [[unlikely]] {
    std::memset(frame, 0, wire::kMinFrameSize);
    size = wire::kMinFrameSize;
  }
  // An mbuf that is right already stays shared with whoever last read it.
  if (mbuf.pkt_len != size || mbuf.data_len != size || mbuf.data_off != RTE_PKTMBUF_HEADROOM ||
      mbuf.ol_flags != 0) {
    mbuf.data_off = RTE_PKTMBUF_HEADROOM;
    mbuf.ol_flags = 0;
    mbuf.pkt_len = mbuf.data_len = static_cast<uint16_t>(size);
  }
  return frame;
}

bool is_plain(const rte_mbuf& mbuf) {
  return mbuf.nb_segs == 1 && RTE_MBUF_DIRECT(&mbuf) && rte_mbuf_refcnt_read(&mbuf) == 1;
}

}  // namespace

PortQueue::PortQueue(const Port& port, uint16_t queue, const Settings& settings, Counters<LinkStat>& stats,
                     const Tap& tap)
    : port_(port),
      port_id_(port.id()),
      queue_(queue),
      vlan_(static_cast<uint16_t>(settings.vlan)),
      tap_(tap),
      pool_(port.frames()),
      inbox_(port.inbox(queue)),
      icrc_(*settings.icrc),
      stats_(stats) {
  port.drain_inbox(queue);
}

PortQueue::~PortQueue() {
  to_port_.clear();
  to_self_.clear();
  rte_mempool_put_bulk(&pool_, reinterpret_cast<void**>(spare_.data()), spares_);
}

std::span<rte_mbuf*> PortQueue::receive() {
  uint32_t count = rte_eth_rx_burst(port_id_, queue_, received_.data(), config::kBurst);
  if (vlan_ != 0 || tap_.show != nullptr) [[unlikely]]
    count = untag(count);
  if (rte_ring_empty(&inbox_) == 0)
    count += rte_ring_sc_dequeue_burst(&inbox_, reinterpret_cast<void**>(&received_[count]), config::kBurst,
                                       nullptr);
  const std::span mbufs(received_.data(), count);
  for (rte_mbuf* mbuf : mbufs) {
    // Where the data nearly always is. A wrong guess costs only the prefetch.
    rte_prefetch0(buffer_of(mbuf) + RTE_PKTMBUF_HEADROOM);
    rte_prefetch0(buffer_of(mbuf) + RTE_PKTMBUF_HEADROOM + RTE_CACHE_LINE_SIZE);
    rte_prefetch0(mbuf);
  }
  // A frame that does not fit its first segment is then too short for its IP length, and is dropped.
  for (rte_mbuf* mbuf : mbufs)
    if (mbuf->nb_segs != 1) [[unlikely]]
      rte_pktmbuf_linearize(mbuf);
  return mbufs;
}

// Keeps the frames of our VLAN, without their tags.
uint32_t PortQueue::untag(uint32_t count) {
  uint32_t kept = 0;
  for (rte_mbuf* mbuf : std::span(received_).first(count)) {
    show(*mbuf);
    if (vlan_ == 0 || (mbuf->data_len >= sizeof(wire::Envelope) && rte_vlan_strip(mbuf) == 0 &&
                       mbuf->vlan_tci % 4096 == vlan_)) {
      received_[kept++] = mbuf;
    } else {
      stats_.add(LinkStat::rx_drop_misaddressed);
      rte_pktmbuf_free(mbuf);
    }
  }
  return kept;
}

void PortQueue::show(const rte_mbuf& mbuf) const {
  if (tap_.show != nullptr) tap_.show(tap_.context, rte_pktmbuf_mtod(&mbuf, const void*), mbuf.data_len);
}

// The tag goes into the headroom of one of our own mbufs, which cannot fail.
void PortQueue::queue_for_port(rte_mbuf* mbuf) {
  if (vlan_ != 0) [[unlikely]] {
    mbuf->vlan_tci = vlan_;
    rte_vlan_insert(&mbuf);
  }
  show(*mbuf);
  to_port_.mbufs[to_port_.count++] = mbuf;
}

// rte_pktmbuf_free_bulk() reads each mbuf's second cache line, which plain ones do not need.
void PortQueue::release(std::span<rte_mbuf*> mbufs) {
  rte_mempool* pool = nullptr;
  unsigned plain = 0;
  for (rte_mbuf* mbuf : mbufs) {
    if (mbuf == nullptr) continue;
    if (pool == nullptr) pool = mbuf->pool;
    if (mbuf->pool == pool && is_plain(*mbuf)) [[likely]]
      received_[plain++] = mbuf;
    else
      rte_pktmbuf_free(mbuf);
  }
  if (plain != 0) rte_mempool_put_bulk(pool, reinterpret_cast<void**>(received_.data()), plain);
}

bool PortQueue::hand_over(rte_mbuf* mbuf, uint32_t queue) {
  const bool taken = rte_ring_mp_enqueue(&port_.inbox(queue), mbuf) == 0;
  stats_.add(taken ? LinkStat::rx_handed_over : LinkStat::rx_drop_hand_over);
  return taken;
}

void PortQueue::hand_over_copy(const rte_mbuf& mbuf, uint32_t queue) {
  rte_mbuf* copy = rte_pktmbuf_copy(&mbuf, &pool_, 0, mbuf.data_len);
  if (copy == nullptr)
    stats_.add(LinkStat::rx_drop_hand_over);
  else if (!hand_over(copy, queue))
    rte_pktmbuf_free(copy);
}

void PortQueue::send(std::span<const wire::Outgoing> packets, Time now) {
  std::array<uint8_t*, kSpares> frames{};
  uint64_t bytes = 0;
  spares_ -= static_cast<uint32_t>(packets.size());
  rte_mbuf* const* mbufs = &spare_[spares_];
  for (size_t i = 0; i < packets.size(); ++i) {
    const size_t size = wire::frame_size(packets[i]);
    frames[i] = prepare(*mbufs[i], size);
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
  push_backlog(now);
  restock();
}

void PortQueue::forward(std::span<const uint8_t> frame, Way::Exit exit) {
  if (frame.size() + RTE_PKTMBUF_HEADROOM > rte_pktmbuf_data_room_size(&pool_))
    return stats_.add(LinkStat::rx_drop_malformed);
  rte_mbuf* mbuf = spare_[--spares_];
  std::ranges::copy(frame, prepare(*mbuf, frame.size()));
  if (exit == Way::Exit::link)
    queue_for_port(mbuf);
  else
    send_elsewhere(mbuf, exit);
}

void PortQueue::send_elsewhere(rte_mbuf* mbuf, Way::Exit exit) {
  if (exit == Way::Exit::loopback) {
    show(*mbuf);
    to_self_.mbufs[to_self_.count++] = mbuf;
  } else if (exit == Way::Exit::multicast) {
    hand_over_copy(*mbuf, 0);  // the first group shares it out among our own members
    queue_for_port(mbuf);
  } else {
    stats_.add(LinkStat::tx_drop_no_neighbour);
    rte_pktmbuf_free(mbuf);
  }
}

bool PortQueue::send(const wire::Discovery::Frame& frame, Time now) {
  rte_mbuf* mbuf = to_port_.count < to_port_.mbufs.size() ? rte_mbuf_raw_alloc(&pool_) : nullptr;
  if (mbuf == nullptr) return false;
  std::memcpy(prepare(*mbuf, frame.size), frame.bytes.data(), frame.size);
  queue_for_port(mbuf);
  stats_.add(LinkStat::tx_arp);
  push_backlog(now);
  return true;
}

// True if nothing is left.
bool PortQueue::push_backlog(Time now) {
  if (to_self_.count != 0)
    to_self_.remove_first(rte_ring_mp_enqueue_burst(&inbox_, reinterpret_cast<void**>(to_self_.mbufs.data()),
                                                    to_self_.count, nullptr));
  if (to_port_.count == 0) return !backlogged();

  const uint16_t sent =
      rte_eth_tx_burst(port_id_, queue_, to_port_.mbufs.data(), static_cast<uint16_t>(to_port_.count));
  to_port_.remove_first(sent);
  stalled_since_ = sent != 0 ? transport::kNever : std::min(stalled_since_, now);
  if (sent == 0 && now - stalled_since_ > kStallLimit) [[unlikely]] {
    stats_.add(LinkStat::tx_drop_port_stalled, to_port_.count);
    to_port_.clear();
  }
  return !backlogged();
}

// Frames are claimed ahead of their use, which keeps the cache misses out of a message's latency.
bool PortQueue::restock() {
  if (rte_mempool_get_bulk(&pool_, reinterpret_cast<void**>(&spare_[spares_]), kSpares - spares_) != 0)
    return false;
  for (; spares_ < kSpares; ++spares_) {
    rte_prefetch0(spare_[spares_]);
    prefetch_for_writing(buffer_of(spare_[spares_]) + RTE_PKTMBUF_HEADROOM);
    prefetch_for_writing(buffer_of(spare_[spares_]) + RTE_PKTMBUF_HEADROOM + RTE_CACHE_LINE_SIZE);
  }
  return true;
}

void PortQueue::Backlog::remove_first(uint32_t sent) {
  if (sent != count) std::copy(mbufs.begin() + sent, mbufs.begin() + count, mbufs.begin());
  count -= sent;
}

void PortQueue::Backlog::clear() { rte_pktmbuf_free_bulk(mbufs.data(), std::exchange(count, 0)); }

}  // namespace rdmapmd::roce
