#pragma once

#include "rdmadev/driver.h"
#include "rdmapmd_config.h"
#include "roce/mbufs.h"
#include "roce/port/port.h"
#include "roce/stats.h"

namespace rdmapmd::roce {

// One poll group's receive side: bursts of mbufs from an RX queue of the port, from its handover ring, or
// from the application. Each mbuf has no VLAN tag, has one segment unless is_attached_chain(), and is the
// caller's until release().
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
  [[nodiscard]] bool has_handed_over() const { return rte_ring_empty(&handover_ring_) == 0; }
  Burst from_handover_ring() { return has_handed_over() ? dequeue() : Burst(); }
  // Takes the device's RoCE frames from up to one burst of the application's mbufs. The rest are written to
  // `left`, which advances. Multicast, and with `with_discovery` ARP and neighbour discovery, go to both.
  Burst from_application(Burst mbufs, rte_mbuf**& left, bool with_discovery);

  // Replaces a chain with a copy in one mbuf, or with null if the pool is empty.
  bool linearize(rte_mbuf*& mbuf);

  static constexpr size_t kPrefetchOffset = 8;

  // Call this for each mbuf in turn. Prefetching a whole burst at once would stall until most of it had
  // loaded.
  static void prefetch_ahead(Burst mbufs, rte_mbuf* const& current) {
    if (const auto next = static_cast<size_t>(&current - mbufs.data()) + kPrefetchOffset; next < mbufs.size())
      prefetch(mbufs[next]);
  }

  // Frees the mbufs, skipping the null entries of those that were handed over. `through_cache` must be false
  // for another group's mbufs, or they would pile up in this lcore's mempool cache.
  static void release(Burst mbufs, bool through_cache);

  // This prefetches where the data nearly always is. A wrong guess only wastes the prefetch.
  static void prefetch(rte_mbuf* mbuf) {
    rte_prefetch0(default_data_of(mbuf));
    rte_prefetch0(default_data_of(mbuf) + kCacheLine);
  }

 private:
  static void prefetch_start(Burst mbufs);

  Burst admit(uint32_t count);
  Burst dequeue();
  uint32_t linearize_burst(uint32_t count);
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
