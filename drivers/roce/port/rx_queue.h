#pragma once

#include "rdmadev/driver.h"
#include "rdmapmd_config.h"
#include "roce/mbufs.h"
#include "roce/port/port.h"
#include "roce/stats.h"

namespace rdmapmd::roce {

// The mbufs that come to one poll group, a burst at a time. Each is in one piece, and has no VLAN tag. They
// are the caller's until release().
class RxQueue : NonMovable {
 public:
  using Burst = std::span<rte_mbuf*>;

  RxQueue(const Port& port, uint16_t slot, const Settings& settings, Counters<LinkStat>& stats,
         const Tap& tap);
  ~RxQueue();

  Burst from_queue(uint16_t queue) {
    const uint32_t count = ethdev_.rx_burst(slot_, queue, burst_.data(), config::kBurst);
    return count == 0 ? Burst() : admit(count);
  }
  Burst from_handover_ring() { return rte_ring_empty(&handover_ring_) != 0 ? Burst() : dequeue(); }
  // Takes our frames from a burst at most, and copies those that concern the application too. What it does
  // not take goes to `left`, which moves on.
  Burst from_application(Burst mbufs, rte_mbuf**& left, bool with_discovery);

  static constexpr size_t kPrefetchOffset = 8;

  // Call this for each mbuf in turn. Prefetching a whole burst at once would stall until most of it had come.
  static void prefetch_ahead(Burst mbufs, rte_mbuf* const& current) {
    if (const auto next = static_cast<size_t>(&current - mbufs.data()) + kPrefetchOffset; next < mbufs.size())
      prefetch(mbufs[next]);
  }

  // Null entries were handed over. Another group's mbufs must not gather in this lcore's cache.
  static void release(Burst mbufs, bool through_cache);

 private:
  // Where the data nearly always is. A wrong guess costs only the prefetch.
  static void prefetch(rte_mbuf* mbuf) {
    rte_prefetch0(default_data_of(mbuf));
    rte_prefetch0(default_data_of(mbuf) + RTE_CACHE_LINE_SIZE);
  }
  static void prefetch_start(Burst mbufs);

  Burst admit(uint32_t count);
  Burst dequeue();
  uint32_t linearize(uint32_t count);
  uint32_t capture_and_strip_vlan(uint32_t count);

  const wire::LocalAddresses& self_;
  const Ethdev& ethdev_;
  const uint16_t slot_;
  const uint16_t vlan_;
  const Tap& tap_;
  const QueuePools& pools_;
  rte_mempool& pool_;
  rte_ring& handover_ring_;
  Counters<LinkStat>& stats_;
  std::array<rte_mbuf*, config::kBurst> burst_{};
};

}  // namespace rdmapmd::roce
