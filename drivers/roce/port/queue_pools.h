#pragma once

#include <rte_mbuf.h>
#include <rte_ring.h>

#include <list>
#include <memory>
#include <string>

#include "support/non_movable.h"
#include "support/result.h"

namespace rdmapmd::roce {

// Whether af_xdp's UMEM would cover every mbuf of a pool.
bool fits_umem(rte_mempool* pool);

// The mempools and the handover ring of one queue of a port. They outlive the queue's poll group, because the
// port may still hold their mbufs.
class QueuePools : NonMovable {
 public:
  struct Sizes {
    uint32_t frames;
    uint16_t data_room;
    uint32_t handover_ring;
    uint32_t small_mbufs;
    bool is_umem;  // the PMD is af_xdp, which makes a UMEM of the pool of frames
  };

  static constexpr uint32_t kPoolCache = 128;

  static Result<std::unique_ptr<QueuePools>> create(const Sizes& sizes, int socket);
  ~QueuePools();

  // Frees the mbufs in the ring, and returns their number.
  [[nodiscard]] uint32_t drain_handover_ring() const;

  rte_mempool* frames = nullptr;
  // Zero-copy frames are chained from these. It is null without zero_copy.
  rte_mempool* small_mbufs = nullptr;
  // Other groups put here the frames for this one that arrived on their queues. Looped-back frames come here
  // too.
  rte_ring* handover_ring = nullptr;

 private:
  QueuePools() = default;

  std::list<rte_mempool*> retire_nodes_{2};  // allocated now, so that the destructor cannot fail
};

}  // namespace rdmapmd::roce
