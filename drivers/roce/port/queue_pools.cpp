#include "roce/port/queue_pools.h"

#include <unistd.h>
#include <atomic>
#include <mutex>
#include <vector>

namespace rdmapmd::roce {
namespace {

// A virtual port such as net_ring passes the mbufs themselves to its peer, which may still hold some. So a
// pool is freed only when all its mbufs are back, either now or when a later device closes.
void retire(std::list<rte_mempool*>& pools) {
  static std::mutex mutex;
  static std::list<rte_mempool*> retired;
  const std::scoped_lock lock(mutex);
  retired.splice(retired.end(), pools);
  std::erase_if(retired, [](rte_mempool* candidate) {
    if (candidate != nullptr && rte_mempool_full(candidate) == 0) return false;
    rte_mempool_free(candidate);
    return true;
  });
}

}  // namespace

Result<std::unique_ptr<QueuePools>> QueuePools::create(const Sizes& sizes, int socket) {
  static std::atomic<uint32_t> made;
  const std::string name = fmt::format("rdmapmd{:x}_{}", getpid(), made++);
  std::unique_ptr<QueuePools> pools(new QueuePools);
  pools->frames = rte_pktmbuf_pool_create(name.c_str(), sizes.frames, kPoolCache, 0, sizes.data_room, socket);
  pools->handover_ring =
      rte_ring_create(name.c_str(), sizes.handover_ring, socket, RING_F_SC_DEQ | RING_F_EXACT_SZ);
  if (sizes.small_mbufs != 0)
    pools->small_mbufs = rte_pktmbuf_pool_create((name + 's').c_str(), sizes.small_mbufs, kPoolCache, 0,
                                                 2 * RTE_PKTMBUF_HEADROOM, socket);
  if (pools->frames != nullptr && pools->handover_ring != nullptr &&
      (sizes.small_mbufs == 0 || pools->small_mbufs != nullptr))
    return pools;
  return fail(ENOMEM,
              "no memory for the {} MiB of frames of a poll group: give EAL more, with -m or hugepages",
              (uint64_t{sizes.frames} * sizes.data_room >> 20) + 1);
}

QueuePools::~QueuePools() {
  rte_ring_free(handover_ring);
  retire_nodes_.front() = frames;
  retire_nodes_.back() = small_mbufs;
  retire(retire_nodes_);
}

uint32_t QueuePools::drain_handover_ring() const {
  uint32_t count = 0;
  for (void* mbuf = nullptr; rte_ring_dequeue(handover_ring, &mbuf) == 0; ++count)
    rte_pktmbuf_free(static_cast<rte_mbuf*>(mbuf));
  return count;
}

}  // namespace rdmapmd::roce
