// Rules of verbs that hold for a work request on any adapter.
#pragma once

#include <infiniband/verbs.h>

#include <span>

namespace rdmapmd {

// Programs put SGEs in packed structs, as libiscsi does.
struct [[gnu::packed, gnu::may_alias]] PackedSge {
  uint64_t addr;
  uint32_t length, lkey;
};
static_assert(sizeof(PackedSge) == sizeof(ibv_sge));

template <class Request>
std::span<const PackedSge> sges_of(const Request& wr) {
  return {reinterpret_cast<const PackedSge*>(wr.sg_list), static_cast<size_t>(wr.num_sge)};
}

inline bool is_valid_bind(const ibv_send_wr& wr) {
  constexpr unsigned kAllowed = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                                IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_ZERO_BASED;
  const auto& [window, key, info] = wr.bind_mw;
  return window != nullptr && (info.mr != nullptr || info.length == 0) &&
         (info.mw_access_flags & ~kAllowed) == 0;
}

// A bind chooses only the low byte of the window's next key. The other bits of its `rkey` are ignored.
inline uint32_t key_after_bind(const ibv_send_wr& wr) {
  return (wr.bind_mw.mw->rkey & ~0xffU) | (wr.bind_mw.rkey & 0xffU);
}

}  // namespace rdmapmd
