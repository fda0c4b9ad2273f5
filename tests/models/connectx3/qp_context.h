// The fields of a QP's context.
#pragma once

#include "models/block.h"

namespace rdmapmd::model::connectx3::qpc {

inline constexpr size_t kSize = 0xf8, kPathAt = 0x18, kPathSize = 44, kGidAt = 0x28, kMacAt = 0x3e,
                        kMttAt = 0xc8;

inline constexpr Field kState{0, 1, 4}, kService{1, 1, 0, 4}, kSpreads{0, 4, 13, 1}, kPd{5, 3};
inline constexpr Field kMtu{8, 1, 5}, kLogMessage{8, 1, 0, 5};
inline constexpr Field kLogReceives{9, 1, 3, 4}, kLogReceiveStride{9, 1, 0, 3};
inline constexpr Field kNoPrefetch{0xa, 1, 7}, kLogSends{0xa, 1, 3, 4}, kLogSendStride{0xa, 1, 0, 3};
inline constexpr Field kRoceMode{0xb, 1, 6}, kUar{0xd, 3}, kNumber{0x11, 3}, kPeer{0x15, 3};
inline constexpr Field kTagged{0x18, 1, 6, 1}, kCounter{0x1c, 1}, kGlobal{0x1d, 1, 7},
    kMacIndex{0x1d, 1, 0, 7};
inline constexpr Field kAckTimeout{0x20, 1, 3}, kLinkType{0x20, 1, 0, 3}, kGidIndex{0x21, 1}, kHops{0x23, 1};
inline constexpr Field kTrafficClass{0x24, 4, 20, 8}, kFlow{0x24, 4, 0, 20};
inline constexpr Field kPort{0x38, 1, 6, 1}, kPriority{0x38, 1, 3, 3}, kVlanIndex{0x39, 1},
    kDefaultQp{0x41, 3};
inline constexpr Field kLogFetchesOut{0x70, 4, 21, 3}, kRetries{0x70, 4, 16, 3}, kRnrRetries{0x70, 4, 13, 3};
inline constexpr Field kSendPsn{0x79, 3}, kSendCq{0x7d, 3}, kEntropy{0x80, 2};
inline constexpr Field kLogFetchesIn{0x90, 4, 21, 3}, kRead{0x90, 4, 15, 1}, kWrite{0x90, 4, 14, 1},
    kAtomic{0x90, 4, 13, 1};
inline constexpr Field kRnrTimer{0x94, 1, 0, 5}, kReceivePsn{0x95, 3}, kXrcDomain{0x9a, 2},
    kReceiveCq{0x9d, 3}, kRecord{0xa0, 8};
inline constexpr Field kQkey{0xa8, 4}, kHasSrq{0xac, 1, 0, 1}, kSrq{0xad, 3}, kKeepsTag{0xc0, 4, 30, 1};

}  // namespace rdmapmd::model::connectx3::qpc
