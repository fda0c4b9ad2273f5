// The CQE, and how it becomes a work completion. mlx5_poll_one shows how to decode it.
#pragma once

#include "common/mellanox/hw_cq.h"
#include "mlx5/base/mailbox.h"

namespace rdmapmd::mlx5 {

// struct mlx5_cqe64, in version 0. In an error CQE, the two syndromes replace the last two bytes of the
// timestamp.
struct Cqe {
  enum Opcode : uint8_t {
    kRequest,
    kWriteImmediate,
    kSend,
    kSendImmediate,
    kSendInvalidate,
    kRequestError = 13,
    kResponderError,
    kInvalid,  // software writes this into a new buffer
  };

  [[nodiscard]] uint8_t opcode() const { return op_own >> 4; }
  [[nodiscard]] bool is_send() const { return opcode() == kRequest || opcode() == kRequestError; }
  [[nodiscard]] uint32_t qpn() const { return opcode_qpn & 0xffffff; }
  [[nodiscard]] uint32_t srqn() const { return srqn_word & 0xffffff; }
  [[nodiscard]] SendOpcode send_opcode() const {
    return std::bit_cast<std::array<SendOpcode, 4>>(opcode_qpn)[0];
  }

  Reserved<24> reserved0;
  Be32 flags_rqpn;
  uint8_t reserved1, l4_l3_hdr_type;
  Be16 vlan_info;
  Be32 srqn_word;
  Be32 immediate;
  Reserved<4> reserved2;
  Be32 byte_count;
  Reserved<6> reserved3;
  uint8_t vendor_syndrome, syndrome;
  Be32 opcode_qpn;
  Be16 wqe_counter;  // the index of a send WQE's first WQEBB, or of an SRQ's WQE
  uint8_t signature;
  uint8_t op_own;
};
static_assert(sizeof(Cqe) == 64);

inline void decode_error(const Cqe& cqe, ibv_wc& wc) {
  wc.status = status_of_syndrome(cqe.syndrome);
  wc.vendor_err = cqe.vendor_syndrome;
}

// Decodes a responder's CQE. It calls `on_error` once it has decoded an error CQE.
void decode_receive(const Cqe& cqe, ibv_wc& wc, auto on_error) {
  wc.opcode = IBV_WC_RECV;
  if (cqe.opcode() != Cqe::kSend) {
    if (cqe.opcode() > Cqe::kSendInvalidate) [[unlikely]]
      return decode_error(cqe, wc), on_error();
    const bool invalidates = cqe.opcode() == Cqe::kSendInvalidate;
    if (cqe.opcode() == Cqe::kWriteImmediate) wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    wc.wc_flags = invalidates ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
    wc.imm_data = invalidates ? uint32_t{cqe.immediate} : std::bit_cast<uint32_t>(cqe.immediate);
  }
  wc.byte_len = cqe.byte_count;
}

// Adds the sender's fields to the work completion of a UD receive. On Ethernet the SL is the VLAN's priority.
inline void decode_ud_source(const Cqe& cqe, ibv_wc& wc) {
  constexpr uint32_t kGrhBits = 3 << 28, kVlanPresent = 1;
  if (wc.status != IBV_WC_SUCCESS) return;
  wc.src_qp = cqe.flags_rqpn & 0xffffff;
  if ((cqe.flags_rqpn & kGrhBits) != 0) wc.wc_flags |= IBV_WC_GRH;
  if ((cqe.l4_l3_hdr_type & kVlanPresent) != 0) wc.sl = static_cast<uint8_t>(cqe.vlan_info >> 13);
}

}  // namespace rdmapmd::mlx5
