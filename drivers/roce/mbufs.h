#pragma once

#include <rte_mbuf.h>

#include <span>

#include "support/prefetch.h"

namespace rdmapmd::roce {

// Computes where the data starts without reading the mbuf. It assumes the default headroom and no private
// area.
inline uint8_t* default_data_of(rte_mbuf* mbuf) {
  return reinterpret_cast<uint8_t*>(mbuf + 1) + RTE_PKTMBUF_HEADROOM;
}

// For an mbuf that is about to be set up or freed.
inline void prefetch_both_lines(const rte_mbuf* mbuf) {
  prefetch_for_writing(mbuf);
  prefetch_for_writing(&mbuf->next);
}

inline std::span<const uint8_t> bytes_of(const rte_mbuf& mbuf) {
  return {rte_pktmbuf_mtod(&mbuf, const uint8_t*), mbuf.data_len};
}

// True for a direct mbuf of one segment and one reference, which can go straight back to its pool.
inline bool is_exclusive_direct(const rte_mbuf& mbuf) {
  return mbuf.nb_segs == 1 && RTE_MBUF_DIRECT(&mbuf) && rte_mbuf_refcnt_read(&mbuf) == 1;
}

}  // namespace rdmapmd::roce
