// The UMR (user-mode memory registration) WQEs that bind and free a window. rdma-core's set_bind_wr shows
// them. Each changes the fields of the window's key that its mask selects.
#pragma once

#include <infiniband/verbs.h>

#include "mlx5/base/mailbox.h"

namespace rdmapmd::mlx5 {

// struct mlx5_wqe_umr_ctrl_seg, and then struct mlx5_wqe_mkey_context_seg.
struct UmrSegments {
  static constexpr uint8_t kInlineWithOffset = 0x90, kCheckFree = 0x20, kCheckQpn = 0x08;
  static constexpr uint64_t kLength = 1, kStart = 1 << 6, kKeyByte = 1 << 13, kQpn = 1 << 14,
                            kAccess = 0xf << 18, kState = 1 << 29;
  static constexpr uint8_t kFree = 0x40;
  static constexpr uint32_t kAnyQp = 0xffffff;

  uint8_t flags;
  Reserved<3> reserved0;
  Be16 translation_octwords;
  Reserved<2> reserved1;
  Be64 mask;
  Reserved<32> reserved2;

  uint8_t state, reserved3, access, reserved4;
  Be32 qpn_key_byte;
  Reserved<8> reserved5;
  Be64 start, length;
  Reserved<32> reserved6;
};
static_assert(sizeof(UmrSegments) == 112);

// A bind WQE continues with a block of KLM entries. The first points into the MR, and has a data segment's
// layout.
struct BindSegments {
  UmrSegments umr;
  std::array<DataSegment, 4> klms;
};

// A window of type 2 can be freed only through the QP that bound it.
inline UmrSegments umr_to_free(ibv_mw_type type, uint32_t new_key) {
  using U = UmrSegments;
  const bool is_type_2 = type == IBV_MW_TYPE_2;
  return {.flags = static_cast<uint8_t>(U::kInlineWithOffset | (is_type_2 ? U::kCheckQpn : 0)),
          .mask = U::kState | U::kKeyByte | (is_type_2 ? U::kQpn : 0),
          .state = U::kFree,
          .qpn_key_byte = U::kAnyQp << 8 | (new_key & 0xff)};
}

// A window of type 2 must be free before the bind, and belongs to the QP after it.
inline BindSegments umr_to_bind(ibv_mw_type type, uint32_t new_key, const ibv_mw_bind_info& info,
                                uint32_t qpn) {
  using U = UmrSegments;
  const bool is_type_2 = type == IBV_MW_TYPE_2;
  const auto has = [&info](unsigned flag, unsigned bit) {
    return (info.mw_access_flags & flag) != 0 ? bit : 0;
  };
  return {{.flags = static_cast<uint8_t>(U::kInlineWithOffset | (is_type_2 ? U::kCheckFree : 0)),
           .translation_octwords = 4,
           .mask = U::kState | U::kKeyByte | (is_type_2 ? U::kQpn : 0) | U::kLength | U::kStart | U::kAccess,
           .access =
               static_cast<uint8_t>(has(IBV_ACCESS_REMOTE_ATOMIC, 0x40) | has(IBV_ACCESS_REMOTE_WRITE, 0x20) |
                                    has(IBV_ACCESS_REMOTE_READ, 0x10) | has(IBV_ACCESS_LOCAL_WRITE, 0x08)),
           .qpn_key_byte = (is_type_2 ? qpn : U::kAnyQp) << 8 | (new_key & 0xff),
           .start = (info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : info.addr,
           .length = info.length},
          {DataSegment{static_cast<uint32_t>(info.length), info.mr->lkey, info.addr}}};
}

}  // namespace rdmapmd::mlx5
