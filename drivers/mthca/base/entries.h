// InfiniHost's own segment of work requests, and its completions.
#pragma once

#include "common/mellanox/base/completion_ring.h"
#include "mthca/base/contexts.h"
#include "wire/headers.h"

namespace rdmapmd::mthca {

// It begins each work request. Its first two words describe the next one.
struct LinkSegment {
  static constexpr uint32_t kRung = 0x80, kFence = 0x40, kSizeBits = 0x3f, kOpcodeBits = 0x1f;
  static constexpr uint32_t kAlways = 1, kSolicited = 2, kSignaled = 8;  // in `flags`

  Be32 next_offset_and_opcode;
  Be32 next_size;  // in units of 16 bytes
  Be32 flags;
  Be32 immediate;
};

struct Cqe {
  static constexpr uint8_t kError = 0xfe;  // with bit 0 set for a send
  static constexpr uint8_t kOfSend = 0x80, kHasGrh = 0x80;

  [[nodiscard]] bool is_error() const { return opcode >= kError; }
  [[nodiscard]] bool is_of_send() const { return is_error() ? opcode != kError : direction >= kOfSend; }

  Be32 qp;
  Unused<4> unused0;
  Be32 source_qp;
  uint8_t level, grh_and_path_bits;
  Be16 source_lid;
  Be32 immediate;  // or a P_Key index in the high half, or a syndrome and the vendor's in the top two bytes
  Be32 length;
  Be32 offset;     // of the request
  uint8_t opcode;  // the request's for a send, and the last packet's for a receive
  uint8_t direction, unused1, owner;
};
static_assert(sizeof(Cqe) == 32);

inline void describe_error(const Cqe& cqe, ibv_wc& wc) {
  wc.status = status_of(static_cast<uint8_t>(cqe.immediate >> 24));
  wc.vendor_err = cqe.immediate >> 16 & 0xff;
}

inline void describe_send(const Cqe& cqe, ibv_wc& wc) {
  if (cqe.is_error()) [[unlikely]]
    return describe_error(cqe, wc);
  describe_request(SendOpcode{cqe.opcode}, cqe.length, wc);
}

// Only a datagram has a sender.
inline void describe_receive(const Cqe& cqe, bool of_datagrams, ibv_wc& wc) {
  constexpr uint32_t kWritesWithImmediate = 1 << 0x09 | 1 << 0x0b;
  constexpr uint32_t kWithImmediate = 1 << 0x03 | 1 << 0x05 | kWritesWithImmediate;
  const uint8_t opcode =
      cqe.opcode;  // before any store, which might change it for all that the compiler knows
  wc.opcode = IBV_WC_RECV;
  if (opcode >= Cqe::kError) [[unlikely]]
    return describe_error(cqe, wc);
  wc.byte_len = cqe.length;
  if (const unsigned operation = opcode & 0x1fU; (kWithImmediate >> operation & 1) != 0) {
    if ((kWritesWithImmediate >> operation & 1) != 0) wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    wc.wc_flags = IBV_WC_WITH_IMM;
    wc.imm_data = std::bit_cast<uint32_t>(cqe.immediate);
  }
  if (!of_datagrams) return;
  wc.src_qp = cqe.source_qp & wire::kQpNumberMask;
  wc.slid = cqe.source_lid;
  wc.sl = cqe.level >> 4;
  wc.dlid_path_bits = cqe.grh_and_path_bits & 0x7f;
  wc.pkey_index = static_cast<uint16_t>(cqe.immediate >> 16);
  if ((cqe.grh_and_path_bits & Cqe::kHasGrh) != 0) wc.wc_flags |= IBV_WC_GRH;
}

}  // namespace rdmapmd::mthca
