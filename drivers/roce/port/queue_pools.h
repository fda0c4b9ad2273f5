#pragma once

#include <rte_mbuf.h>
#include <rte_ring.h>

#include <list>
#include <memory>
#include <string>

#include "support/non_movable.h"
#include "support/result.h"

namespace rdmapmd::roce {

// The memory of one poll group on a port. It outlives the group, since the port may hold its mbufs.
class QueuePools : NonMovable {
 public:
  struct Sizes {
    uint32_t frames;
    uint16_t data_room;
    uint32_t handover_ring;
    uint32_t small_mbufs;
  };

  static constexpr uint32_t kPoolCache = 128;

  static Result<std::unique_ptr<QueuePools>> create(const Sizes& sizes, int socket);
  ~QueuePools();

  // Returns how many frames it freed.
  [[nodiscard]] uint32_t drain_handover_ring() const;

  rte_mempool* frames = nullptr;
  // For the parts of frames whose payload is attached. Null without zero_copy.
  rte_mempool* small_mbufs = nullptr;
  // Frames for the group that did not come on its own queue.
  rte_ring* handover_ring = nullptr;

 private:
  QueuePools() = default;

  std::list<rte_mempool*> retire_nodes_{2};  // so that the destructor allocates nothing
};

}  // namespace rdmapmd::roce
