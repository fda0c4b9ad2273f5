// The WQEs of a QP or an SRQ. Linux has the layouts in t4fw_ri_api.h. In iWARP a memory key is a steering tag
// (STag), and an address within its region is a tagged offset (TO).
#pragma once

#include <infiniband/verbs.h>

#include "cxgb4/base/opcodes.h"
#include "support/big_endian.h"

namespace rdmapmd::cxgb4 {

inline constexpr uint32_t kMaxSges = 4;

// RDMAP's opcodes, followed by two of the card's own (Linux: enum fw_ri_wr_opcode).
enum class RiOpcode : uint8_t {
  write,
  read,
  read_response,
  send,
  send_with_inv,
  send_with_se,
  send_with_se_inv,
  terminate,
  write_immediate,
  local_inv = 0xb,
};

struct WqeHeader {
  static constexpr uint8_t kSignaled = 0x01, kSolicited = 0x04, kReadFence = 0x08, kLocalFence = 0x10,
                           kWithImmediate = 0x40;

  WrOpcode opcode;
  uint8_t flags;
  Be16 wrid;   // the index in the SQ, which the CQE returns
  Be32 len16;  // the WQE's length in units of 16 bytes
};

struct Sge {
  Be32 stag, length;
  Be64 to;
};

// Says what follows: inline data (fw_ri_immd) or a list of SGEs (fw_ri_isgl).
struct DataHeader {
  static constexpr uint32_t kInline = 0x81U << 24, kIsgl = 0x83U << 24;

  Be32 op_and_nsge, inline_length;
};

// FW_RI_SEND_WR and FW_RI_RDMA_WRITE_WR. FW_RI_INV_LSTAG_WR is the same, but ends before `plen`.
struct SendWriteWqe {
  WqeHeader header;
  Be32 sendop_or_immediate, stag_inv, plen, stag_sink;
  Be64 to_sink;
  DataHeader data;
};

// FW_RI_RDMA_READ_WR. The sink is the local buffer, and the source is the peer's.
struct ReadWqe {
  WqeHeader header;
  Be64 unused;
  Be32 stag_sink;
  Be64 to_sink;
  Be32 plen, stag_src;
  Be64 to_src;
  Be32 more_unused;
};
static_assert(sizeof(ReadWqe) == 48);

// The STag of MPA's ready-to-receive (RTR) message, and that of any other read of zero bytes. They differ so
// that the RTR's CQE can be recognised (Linux: build_rtr_msg, build_rdma_read).
inline constexpr uint32_t kRtrStag = 1, kEmptyReadStag = 2;

// These two return the number of bytes that they wrote.
inline size_t write_isgl(uint8_t* out, const ibv_sge* sges, int count) {
  view<DataHeader>(out) = {DataHeader::kIsgl | static_cast<uint32_t>(count), 0};
  for (int i = 0; i < count; ++i)
    view<Sge>(out + sizeof(DataHeader) + static_cast<size_t>(i) * sizeof(Sge)) = {
        sges[i].lkey, sges[i].length, sges[i].addr};
  return sizeof(DataHeader) + static_cast<size_t>(count) * sizeof(Sge);
}

inline size_t write_recv_wqe(uint8_t* wqe, const ibv_recv_wr& wr) {
  view<WqeHeader>(wqe) = {FW_RI_RECV_WR, 0, 0, 1 + static_cast<uint32_t>(wr.num_sge)};
  return sizeof(WqeHeader) + write_isgl(wqe + sizeof(WqeHeader), wr.sg_list, wr.num_sge);
}

}  // namespace rdmapmd::cxgb4
