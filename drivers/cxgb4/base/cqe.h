// The card's CQE. Linux has it in t4.h, as struct t4_cqe.
#pragma once

#include "cxgb4/base/wqe.h"

namespace rdmapmd::cxgb4 {

// Linux's T4_ERR_* codes, as far as the driver tells them apart.
enum class CqeStatus : uint8_t {
  success,
  stag,
  pdid,
  qpid,
  access,
  wrap,
  bound,
  invalidate_shared_mr,
  invalidate_mr_with_mw,
  crc = 0x10,
  pdu_length = 0x12,
  out_of_rqe,
  msn = 0x18,
  rqe_address_bound = 0x1e,
};

// The start of a 64-byte CQE. The firmware reports an asynchronous error in the same form.
struct Cqe {
  static constexpr uint32_t kSqType = 0x10;

  [[nodiscard]] uint32_t qp() const { return header >> 12; }
  [[nodiscard]] CqeStatus status() const { return CqeStatus{static_cast<uint8_t>(header >> 5 & 0x1f)}; }
  // A read response completes with the RQ's type, although its WR is in the SQ.
  [[nodiscard]] bool is_sq() const { return (header & kSqType) != 0; }
  [[nodiscard]] RiOpcode opcode() const { return RiOpcode{static_cast<uint8_t>(header & 0xf)}; }
  // A CQE of the SQ has the WQE's `wrid` in place of an MSN.
  [[nodiscard]] uint16_t sq_index() const { return static_cast<uint16_t>(msn); }

  Be32 header, length, stag, msn;
  Be32 immediate;
  Be32 abs_rqe_idx;  // for a receive of an SRQ, its index in the RQT
};

}  // namespace rdmapmd::cxgb4
