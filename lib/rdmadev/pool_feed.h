// What every driver needs for an SRQ that is fed from a mempool.
#pragma once

#include <rte_mbuf.h>

#include <array>
#include <span>

#include "rdmapmd.h"
#include "support/result.h"

namespace rdmapmd {

// Allocates up to `room` mbufs from the pool, and calls `post` with a receive WR for each. Its SGE has
// `lkey`.
template <class Post>
void feed_from_pool(rte_mempool& pool, uint32_t room, uint32_t lkey, Post post) {
  std::array<rte_mbuf*, 32> mbufs;
  const uint32_t length = rte_pktmbuf_data_room_size(&pool) - RTE_PKTMBUF_HEADROOM;
  // A bulk allocation is all or nothing, so the batch shrinks to find the pool's last mbufs.
  for (auto batch = static_cast<uint32_t>(mbufs.size()); (batch = std::min(batch, room)) != 0;) {
    if (rte_pktmbuf_alloc_bulk(&pool, mbufs.data(), batch) != 0) {
      batch /= 2;
      continue;
    }
    for (rte_mbuf* mbuf : std::span(mbufs).first(batch)) {
      ibv_sge sge{.addr = rte_pktmbuf_mtod(mbuf, uintptr_t), .length = length, .lkey = lkey};
      post(ibv_recv_wr{.wr_id = reinterpret_cast<uintptr_t>(mbuf), .sg_list = &sge, .num_sge = 1});
    }
    room -= batch;
  }
}

// Throws Failure for a pool with pinned external buffers, which lie outside the memory that a card registers
// for the pool.
inline void require_own_buffers(rte_mempool& pool) {
  if ((rte_pktmbuf_priv_flags(&pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0)
    throw Failure(EOPNOTSUPP, "a card cannot be fed from a pool with external buffers");
}

inline void return_to_pool(uint64_t wr_id) { rte_pktmbuf_free(reinterpret_cast<rte_mbuf*>(wr_id)); }

// Sets the lengths of the mbufs in receive completions. An RDMA write with immediate data leaves its mbuf
// empty. Only a faulty card reports a length that does not fit.
inline void set_mbuf_lengths(std::span<ibv_wc> completions) {
  for (ibv_wc& wc : completions) {
    rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc);
    if (mbuf == nullptr || wc.status != IBV_WC_SUCCESS || wc.opcode != IBV_WC_RECV) continue;
    if (uint64_t{wc.byte_len} + mbuf->data_off > mbuf->buf_len) [[unlikely]] {
      wc.status = IBV_WC_LOC_LEN_ERR;
      continue;
    }
    mbuf->pkt_len = wc.byte_len;
    mbuf->data_len = static_cast<uint16_t>(wc.byte_len);
  }
}

}  // namespace rdmapmd
