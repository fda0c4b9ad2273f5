// InfiniHost's CQE, and the WQE segment that only InfiniHost has.
#pragma once

#include "common/mellanox/hcr/cq.h"
#include "mthca/base/contexts.h"
#include "wire/headers.h"

namespace rdmapmd::mthca {

// The first segment of a WQE (struct mthca_next_seg). WQEs form a linked list: the first two words describe
// the next WQE, and the last two this one.
struct NextSegment {
  static constexpr uint32_t kDbd = 0x80, kFence = 0x40, kSizeBits = 0x3f, kOpcodeBits = 0x1f;
  static constexpr uint32_t kAlwaysSet = 1, kSolicited = 2, kCqUpdate = 8;  // in `flags`

  Be32 nda_op;  // the next WQE's offset and opcode
  Be32 ee_nds;  // the next WQE's size in units of 16 bytes, with kDbd and kFence
  Be32 flags;
  Be32 immediate;
};

// struct mthca_cqe. mthca_poll_one shows how to decode it.
struct Cqe {
  static constexpr uint8_t kError = 0xfe;  // with bit 0 set for a send
  static constexpr uint8_t kIsSend = 0x80, kHasGrh = 0x80;

  [[nodiscard]] bool is_error() const { return opcode >= kError; }
  [[nodiscard]] bool is_send() const { return is_error() ? opcode != kError : send_flag >= kIsSend; }

  Be32 my_qpn;
  Reserved<4> reserved0;
  Be32 rqpn;
  uint8_t sl_ipok, g_mlpath;
  Be16 rlid;
  Be32 immediate;  // or the P_Key index in the high half, or for an error the two syndromes there
  Be32 byte_count;
  Be32 wqe_offset;
  uint8_t opcode;  // the WQE's for a send, and the last packet's BTH opcode for a receive
  uint8_t send_flag, reserved1, owner;
};
static_assert(sizeof(Cqe) == 32);

inline void decode_error(const Cqe& cqe, ibv_wc& wc) {
  wc.status = status_of_syndrome(static_cast<uint8_t>(cqe.immediate >> 24));
  wc.vendor_err = cqe.immediate >> 16 & 0xff;
}

inline void decode_send(const Cqe& cqe, ibv_wc& wc) {
  if (cqe.is_error()) [[unlikely]]
    return decode_error(cqe, wc);
  decode_send_opcode(SendOpcode{cqe.opcode}, cqe.byte_count, wc);
}

// The sender's fields are decoded only for UD.
inline void decode_receive(const Cqe& cqe, bool is_ud, ibv_wc& wc) {
  constexpr uint32_t kWritesWithImmediate = 1 << 0x09 | 1 << 0x0b;
  constexpr uint32_t kWithImmediate = 1 << 0x03 | 1 << 0x05 | kWritesWithImmediate;
  // This is read once, before any store to `wc`, which the compiler must assume can change the CQE.
  const uint8_t opcode = cqe.opcode;
  wc.opcode = IBV_WC_RECV;
  if (opcode >= Cqe::kError) [[unlikely]]
    return decode_error(cqe, wc);
  wc.byte_len = cqe.byte_count;
  if (const unsigned operation = opcode & 0x1fU; (kWithImmediate >> operation & 1) != 0) {
    if ((kWritesWithImmediate >> operation & 1) != 0) wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    wc.wc_flags = IBV_WC_WITH_IMM;
    wc.imm_data = std::bit_cast<uint32_t>(cqe.immediate);
  }
  if (!is_ud) return;
  wc.src_qp = cqe.rqpn & wire::kQpNumberMask;
  wc.slid = cqe.rlid;
  wc.sl = cqe.sl_ipok >> 4;
  wc.dlid_path_bits = cqe.g_mlpath & 0x7f;
  wc.pkey_index = static_cast<uint16_t>(cqe.immediate >> 16);
  if ((cqe.g_mlpath & Cqe::kHasGrh) != 0) wc.wc_flags |= IBV_WC_GRH;
}

}  // namespace rdmapmd::mthca
