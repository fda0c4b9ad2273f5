#include "roce/port/queue_pools.h"

#include <rte_mbuf_pool_ops.h>
#include <rte_memzone.h>
#include <unistd.h>
#include <algorithm>
#include <atomic>
#include <bit>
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

// Unlike rte_mempool_populate_default(), this takes one memzone, which starts at a page.
bool populate_from_one_zone(rte_mempool* pool, size_t length) {
  size_t page = 0;
  const rte_memzone* zone = rte_memzone_reserve_aligned(pool->name, length, pool->socket_id, 0,
                                                        static_cast<unsigned>(getpagesize()));
  const auto free_zone = [](rte_mempool_memhdr*, void* own) {
    rte_memzone_free(static_cast<rte_memzone*>(own));
  };
  if (zone != nullptr && rte_mempool_get_page_size(pool, &page) == 0 &&
      rte_mempool_populate_virt(pool, static_cast<char*>(zone->addr), length, page, free_zone,
                                const_cast<rte_memzone*>(zone)) > 0)
    return pool->populated_size == pool->size;
  rte_memzone_free(zone);
  return false;
}

// af_xdp gives the kernel as many bytes from the start of a pool as its objects would take without gaps
// (xdp_umem_configure). But a mempool leaves a gap wherever an object would cross a page, and the kernel
// drops the frames of the mbufs that then lie beyond the UMEM. Objects whose size divides a page leave no
// gap.
rte_mempool* create_umem_pool(const char* name, const QueuePools::Sizes& sizes, int socket) {
  // Whatever ring sizes are configured, the PMD keeps 2048 mbufs in its fill ring, and up to as many that it
  // has sent.
  const uint32_t count = sizes.frames + 2 * 2048;
  const uint32_t overhead = rte_mempool_calc_obj_size(0, RTE_MEMPOOL_F_NO_SPREAD, nullptr);
  // The kernel takes no frame above a page, and the PMD's largest MTU allows for that.
  const size_t object = std::min(std::bit_ceil(overhead + sizeof(rte_mbuf) + sizes.data_room),
                                 static_cast<size_t>(getpagesize()));
  rte_mempool* pool =
      rte_mempool_create_empty(name, count, static_cast<unsigned>(object - overhead), QueuePools::kPoolCache,
                               sizeof(rte_pktmbuf_pool_private), socket, RTE_MEMPOOL_F_NO_SPREAD);
  if (pool == nullptr || rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), nullptr) != 0 ||
      !populate_from_one_zone(pool, count * object)) {
    rte_mempool_free(pool);
    return nullptr;
  }
  rte_pktmbuf_pool_init(pool, nullptr);
  rte_mempool_obj_iter(pool, rte_pktmbuf_init, nullptr);
  return pool;
}

}  // namespace

bool fits_umem(rte_mempool* pool) {
  struct Umem {
    uintptr_t start, size;
    bool has_all;
  } umem{reinterpret_cast<uintptr_t>(STAILQ_FIRST(&pool->mem_list)->addr),
         uintptr_t{pool->populated_size} * rte_mempool_calc_obj_size(pool->elt_size, pool->flags, nullptr),
         true};
  rte_mempool_obj_iter(
      pool,
      [](rte_mempool* own, void* argument, void* object, unsigned /*index*/) {
        auto& [start, size, has_all] = *static_cast<Umem*>(argument);
        has_all &= reinterpret_cast<uintptr_t>(object) - start <= size - own->elt_size;
      },
      &umem);
  return umem.has_all;
}

Result<std::unique_ptr<QueuePools>> QueuePools::create(const Sizes& sizes, int socket) {
  static std::atomic<uint32_t> made;
  const std::string name = fmt::format("rdmapmd{:x}_{}", getpid(), made++);
  std::unique_ptr<QueuePools> pools(new QueuePools);
  pools->frames = sizes.is_umem ? create_umem_pool(name.c_str(), sizes, socket)
                                : rte_pktmbuf_pool_create(name.c_str(), sizes.frames, kPoolCache, 0,
                                                          sizes.data_room, socket);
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
