// The fields of a QP's context.
#pragma once

#include "models/block.h"

namespace rdmapmd::model::mellanox::qpc {

inline constexpr size_t kSize = 0xf8;

inline constexpr Field kState{0, 1, 4}, kService{1, 1, 0, 4}, kMtu{8, 1, 5}, kLogMessage{8, 1, 0, 5};
inline constexpr Field kLogReceives{9, 1, 3, 4}, kLogReceiveStride{9, 1, 0, 3};
inline constexpr Field kLogSends{0xa, 1, 3, 4}, kLogSendStride{0xa, 1, 0, 3};
inline constexpr Field kUar{0xd, 3}, kNumber{0x11, 3}, kPeer{0x15, 3};
inline constexpr Field kLogFetchesOut{0x70, 4, 21, 3}, kRetries{0x70, 4, 16, 3}, kSendPsn{0x79, 3},
    kSendCq{0x7d, 3};
inline constexpr Field kLogFetchesIn{0x90, 4, 21, 3}, kRead{0x90, 4, 15, 1}, kWrite{0x90, 4, 14, 1},
    kAtomic{0x90, 4, 13, 1};
inline constexpr Field kRnrTimer{0x94, 1, 0, 5}, kReceivePsn{0x95, 3}, kXrcDomain{0x9a, 2},
    kReceiveCq{0x9d, 3};
inline constexpr Field kQkey{0xa8, 4}, kHasSrq{0xac, 1, 0, 1}, kSrq{0xad, 3};

// Those that each family has in a place of its own.
struct Places {
  Field pd, pkey_index, timeout, rnr_retries;
  unsigned rnr_retries_option;
  size_t path_at, path_size;
  uint32_t log_message;  // at most
};

}  // namespace rdmapmd::model::mellanox::qpc
