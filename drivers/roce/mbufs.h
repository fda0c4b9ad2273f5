#pragma once

#include <rte_mbuf.h>

#include <span>

namespace rdmapmd::roce {

// From the layout of a pool without private data, so that the mbuf need not be read first.
inline uint8_t* default_data_of(rte_mbuf* mbuf) {
  return reinterpret_cast<uint8_t*>(mbuf + 1) + RTE_PKTMBUF_HEADROOM;
}

inline std::span<const uint8_t> bytes_of(const rte_mbuf& mbuf) {
  return {rte_pktmbuf_mtod(&mbuf, const uint8_t*), mbuf.data_len};
}

inline bool is_exclusive_direct(const rte_mbuf& mbuf) {
  return mbuf.nb_segs == 1 && RTE_MBUF_DIRECT(&mbuf) && rte_mbuf_refcnt_read(&mbuf) == 1;
}

}  // namespace rdmapmd::roce
