// Rules of verbs that hold for a work request on any adapter.
#pragma once

#include <infiniband/verbs.h>

#include <span>

namespace rdmapmd {

// An ibv_sge with no alignment. Some programs, such as libiscsi, put SGEs in packed structs.
struct [[gnu::packed, gnu::may_alias]] PackedSge {
  uint64_t addr;
  uint32_t length, lkey;
};
static_assert(sizeof(PackedSge) == sizeof(ibv_sge));

template <class Wr>
std::span<const PackedSge> sges_of(const Wr& wr) {
  return {reinterpret_cast<const PackedSge*>(wr.sg_list), static_cast<size_t>(wr.num_sge)};
}

// Checks an IBV_WR_BIND_MW. Only a bind of zero length may have no MR.
inline bool is_valid_bind(const ibv_send_wr& wr) {
  constexpr unsigned kAllowed = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                                IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_ZERO_BASED;
  const auto& [window, key, info] = wr.bind_mw;
  return window != nullptr && (info.mr != nullptr || info.length == 0) &&
         (info.mw_access_flags & ~kAllowed) == 0;
}

// The MW's R_Key after a bind. The WR chooses only the low byte, and the other bits of its `rkey` are
// ignored.
inline uint32_t key_after_bind(const ibv_send_wr& wr) {
  return (wr.bind_mw.mw->rkey & ~0xffU) | (wr.bind_mw.rkey & 0xffU);
}

}  // namespace rdmapmd
