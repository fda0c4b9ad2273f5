// ConnectX's own segments of work requests, and its completions.
#pragma once

#include "common/mellanox/base/completion_ring.h"
#include "mlx4/base/contexts.h"

namespace rdmapmd::mlx4 {

struct ControlSegment {
  static constexpr uint32_t kFence = 0x40;  // in `size`
  static constexpr uint32_t kLoopback = 1, kSolicited = 2, kSignaled = 0xc, kStrongOrder = 0x80;
  static constexpr uint32_t kNoIcrc = kSolicited;  // for an Ethernet frame

  Be32 owner_and_opcode;
  Be32 size;   // in units of 16 bytes
  Be32 flags;  // below the number of an XRC request's SRQ
  Be32 immediate;
};

struct BindSegment {
  static constexpr uint32_t kAtomic = 1U << 31, kWrite = 1 << 30, kRead = 1 << 29;
  static constexpr uint32_t kType2 = 1U << 31, kZeroBased = 1 << 30;

  Be32 rights, kind, new_key, region_key;
  Be64 address, length;
};

struct InvalidateSegment {
  Unused<8> unused0;
  Be32 key;
  Unused<20> unused1;
};

struct Cqe {
  static constexpr uint8_t kOfSend = 0x40, kOpcodeBits = 0x1f;
  static constexpr uint8_t kWriteImmediate = 0, kSend = 1, kSendInvalidate = 3;
  static constexpr uint8_t kError = 0x1e;
  static constexpr uint32_t kTagged = 1 << 29, kHasGrh = 1U << 31, kNumberBits = 0xffffff;

  static constexpr uint32_t kTargetBit = 1 << 23;  // of the number of an XRC target QP, and of no other

  Be32 tagged_and_qp;
  Be32 immediate;
  Be32 grh_and_source_qp;
  Be16 level;  // in the top four bits, or on Ethernet the VLAN tag
  Be16 source_lid;
  Unused<4> unused0;
  Be32 length;
  Be16 index;
  uint8_t vendor_syndrome, syndrome;
  Unused<3> unused1;
  uint8_t owner_and_opcode;

  [[nodiscard]] uint32_t qp() const { return tagged_and_qp & kNumberBits; }
  // Of a receive in an XRC SRQ, which then takes the place of the source QP.
  [[nodiscard]] bool is_of_target() const { return (tagged_and_qp & kTargetBit) != 0; }
  [[nodiscard]] uint32_t srq() const { return grh_and_source_qp & kNumberBits; }
  [[nodiscard]] uint8_t opcode() const { return owner_and_opcode & kOpcodeBits; }
  [[nodiscard]] bool is_of_send() const { return (owner_and_opcode & kOfSend) != 0; }
};
static_assert(sizeof(Cqe) == 32);

inline void describe_error(const Cqe& cqe, ibv_wc& wc) {
  wc.status = status_of(cqe.syndrome);
  wc.vendor_err = cqe.vendor_syndrome;
}

inline void describe_send(const Cqe& cqe, ibv_wc& wc) {
  if (cqe.opcode() == Cqe::kError) [[unlikely]]
    return describe_error(cqe, wc);
  describe_request(SendOpcode{cqe.opcode()}, cqe.length, wc);
}

inline void describe_receive(const Cqe& cqe, ibv_wc& wc) {
  wc.opcode = IBV_WC_RECV;
  if (cqe.opcode() != Cqe::kSend) {
    if (cqe.opcode() == Cqe::kError) [[unlikely]]
      return describe_error(cqe, wc);
    const bool invalidates = cqe.opcode() == Cqe::kSendInvalidate;
    if (cqe.opcode() == Cqe::kWriteImmediate) wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    wc.wc_flags = invalidates ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
    wc.imm_data = invalidates ? uint32_t{cqe.immediate} : std::bit_cast<uint32_t>(cqe.immediate);
  }
  wc.byte_len = cqe.length;
}

// Of a datagram that has been received.
inline void describe_sender(const Cqe& cqe, bool infiniband, ibv_wc& wc) {
  if (wc.status != IBV_WC_SUCCESS) return;
  wc.src_qp = cqe.grh_and_source_qp & Cqe::kNumberBits;
  if ((cqe.grh_and_source_qp & Cqe::kHasGrh) != 0) wc.wc_flags |= IBV_WC_GRH;
  if (infiniband) {
    wc.slid = cqe.source_lid;
    wc.sl = static_cast<uint8_t>(cqe.level >> 12);
    wc.dlid_path_bits = cqe.grh_and_source_qp >> 24 & 0x7f;
    wc.pkey_index = cqe.immediate & 0x7f;
  } else if ((cqe.tagged_and_qp & Cqe::kTagged) != 0) {
    wc.sl = static_cast<uint8_t>(cqe.level >> 13);
  }
}

}  // namespace rdmapmd::mlx4
