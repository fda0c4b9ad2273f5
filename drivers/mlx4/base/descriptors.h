// ConnectX's CQE, and the WQE segments that only ConnectX has.
#pragma once

#include "common/mellanox/hcr/cq.h"
#include "mlx4/base/contexts.h"

namespace rdmapmd::mlx4 {

// The first segment of a send WQE (struct mlx4_wqe_ctrl_seg).
struct ControlSegment {
  static constexpr uint32_t kFence = 0x40;  // in `fence_size`
  static constexpr uint32_t kLoopback = 1, kSolicited = 2, kSignaled = 0xc, kStrongOrder = 0x80;
  static constexpr uint32_t kNoIcrc = kSolicited;  // on an MLX QP, for a plain Ethernet frame

  Be32 owner_opcode;
  Be32 fence_size;   // the WQE's size is in units of 16 bytes
  Be32 srcrb_flags;  // the remote SRQN of an XRC send, and 8 bits of flags
  Be32 immediate;
};

struct BindSegment {
  static constexpr uint32_t kAtomic = 1U << 31, kWrite = 1 << 30, kRead = 1 << 29;
  static constexpr uint32_t kType2 = 1U << 31, kZeroBased = 1 << 30;

  Be32 access_flags, type_flags, new_rkey, lkey;
  Be64 address, length;
};

struct InvalidateSegment {
  Reserved<8> reserved0;
  Be32 key;
  Reserved<20> reserved1;
};

// struct mlx4_cqe. mlx4_ib_poll_one shows how to decode it.
struct Cqe {
  static constexpr uint8_t kIsSend = 0x40, kOpcodeBits = 0x1f;
  static constexpr uint8_t kWriteImmediate = 0, kSend = 1, kSendInvalidate = 3;
  static constexpr uint8_t kError = 0x1e;
  static constexpr uint32_t kVlanPresent = 1 << 29, kHasGrh = 1U << 31, kQpnMask = 0xffffff;

  Be32 vlan_my_qpn;
  Be32 immediate;
  Be32 g_mlpath_rqpn;
  Be16 sl_vid;  // the SL in the top four bits, or on Ethernet the VLAN tag
  Be16 rlid;
  Reserved<4> reserved0;
  Be32 byte_count;
  Be16 wqe_index;
  uint8_t vendor_syndrome, syndrome;
  Reserved<3> reserved1;
  uint8_t owner_sr_opcode;

  [[nodiscard]] uint32_t qpn() const { return vlan_my_qpn & kQpnMask; }
  // The CQE of an XRC target QP has the SRQN in place of the source QPN.
  [[nodiscard]] bool is_xrc_target() const { return (vlan_my_qpn & kXrcTargetBit) != 0; }
  [[nodiscard]] uint32_t srqn() const { return g_mlpath_rqpn & kQpnMask; }
  [[nodiscard]] uint8_t opcode() const { return owner_sr_opcode & kOpcodeBits; }
  [[nodiscard]] bool is_send() const { return (owner_sr_opcode & kIsSend) != 0; }
};
static_assert(sizeof(Cqe) == 32);

inline void decode_error(const Cqe& cqe, ibv_wc& wc) {
  wc.status = status_of_syndrome(cqe.syndrome);
  wc.vendor_err = cqe.vendor_syndrome;
}

// These two call `on_error` once they have decoded an error CQE.
void decode_send(const Cqe& cqe, ibv_wc& wc, auto on_error) {
  if (cqe.opcode() == Cqe::kError) [[unlikely]]
    return decode_error(cqe, wc), on_error();
  decode_send_opcode(SendOpcode{cqe.opcode()}, cqe.byte_count, wc);
}

void decode_receive(const Cqe& cqe, ibv_wc& wc, auto on_error) {
  wc.opcode = IBV_WC_RECV;
  if (cqe.opcode() != Cqe::kSend) {
    if (cqe.opcode() == Cqe::kError) [[unlikely]]
      return decode_error(cqe, wc), on_error();
    const bool invalidates = cqe.opcode() == Cqe::kSendInvalidate;
    if (cqe.opcode() == Cqe::kWriteImmediate) wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    wc.wc_flags = invalidates ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
    wc.imm_data = invalidates ? uint32_t{cqe.immediate} : std::bit_cast<uint32_t>(cqe.immediate);
  }
  wc.byte_len = cqe.byte_count;
}

// Adds the sender's fields to the work completion of a UD receive.
inline void decode_ud_source(const Cqe& cqe, bool infiniband, ibv_wc& wc) {
  if (wc.status != IBV_WC_SUCCESS) return;
  wc.src_qp = cqe.g_mlpath_rqpn & Cqe::kQpnMask;
  if ((cqe.g_mlpath_rqpn & Cqe::kHasGrh) != 0) wc.wc_flags |= IBV_WC_GRH;
  if (infiniband) {
    wc.slid = cqe.rlid;
    wc.sl = static_cast<uint8_t>(cqe.sl_vid >> 12);
    wc.dlid_path_bits = cqe.g_mlpath_rqpn >> 24 & 0x7f;
    wc.pkey_index = cqe.immediate & 0x7f;
  } else if ((cqe.vlan_my_qpn & Cqe::kVlanPresent) != 0) {
    wc.sl = static_cast<uint8_t>(cqe.sl_vid >> 13);
  }
}

}  // namespace rdmapmd::mlx4
