// ConnectX's EQ, CQ, SRQ and QP contexts (struct mlx4_eq_context and its like in Linux). Only the fields that
// the driver uses have names.
#pragma once

#include <infiniband/verbs.h>

#include "common/mellanox/hcr/mr.h"

namespace rdmapmd::mlx4 {

using namespace mellanox;

// The fields that locate a queue's buffer: log2 of its page size minus 12, and the offset of its first MTT
// entry.
struct MttAddress {
  static MttAddress of(const QueueBuffer& buffer) {
    return {.mtt_high = static_cast<uint8_t>(buffer.mtt_offset() >> 32),
            .mtt_low = static_cast<uint32_t>(buffer.mtt_offset())};
  }

  uint8_t log_page_size;
  Reserved<2> reserved;
  uint8_t mtt_high;
  Be32 mtt_low;
};

struct EqContext {
  static constexpr uint32_t kArmed = 9 << 8;

  Be32 flags;
  Reserved<8> reserved0;
  uint8_t log_eq_size;
  Reserved<10> reserved1;
  uint8_t vector;
  MttAddress mtt;
};
static_assert(offsetof(EqContext, mtt) == 0x18);

struct CqContext {
  Reserved<12> reserved0;
  Be32 logsize_usrpage;
  Reserved<7> reserved1;
  uint8_t comp_eqn;
  MttAddress mtt;
  Reserved<24> reserved2;
  Be64 db_rec_addr;
};
static_assert(sizeof(CqContext) == 0x40);

struct SrqContext {
  Be32 state_logsize_srqn;
  uint8_t log_stride;  // in units of 16 bytes
  Reserved<1> reserved0;
  Be16 xrcd;
  Be32 cq;  // for XRC
  Reserved<4> reserved2;
  MttAddress mtt;
  Be32 pd;
  Be16 limit;
  Reserved<10> reserved1;
  Be64 db_rec_addr;
};
static_assert(sizeof(SrqContext) == 0x30);

// struct mlx4_qp_path.
struct QpPath {
  static constexpr uint8_t kVlanPresent = 0x40, kGrh = 0x80, kLinkTypeEthernet = 1, kDefaultSchedQueue = 0x83,
                           kQp0SchedQueue = 0x3f;
  // In `feup`.
  static constexpr uint8_t kNoForcedSourceMac = 0x80, kForceEthUp = 0x40, kForceEthVlan = 0x08;

  uint8_t flags;
  Reserved<2> reserved0;
  uint8_t pkey_index, counter;
  uint8_t grh_mylmc;  // kGrh, and the index of the source MAC address or the source path bits
  Be16 lid;
  uint8_t ackto;  // the ACK timeout in the top five bits, and the link type
  uint8_t gid_index, rate, hop_limit;
  Be32 tclass_flowlabel;
  wire::Address gid;
  uint8_t sched_queue, vlan_index, feup;
  Reserved<3> reserved2;
  wire::Mac mac;
};
static_assert(sizeof(QpPath) == 44);

struct QpContext {
  static constexpr uint8_t kRoceV2 = 2 << 6;
  static constexpr uint32_t kAckReqFreq = 8U << 28;   // in `params1`
  static constexpr uint32_t kKeepVlanTags = 1 << 30;  // in `param3`

  uint8_t state;  // in the high nibble
  uint8_t service_type;
  Be16 flags;
  Be32 pd;
  uint8_t mtu_msgmax, rq_size_stride, sq_size_stride, roce_mode;
  Be32 usr_page, local_qpn, remote_qpn;
  QpPath pri_path;
  Reserved<44> alt_path;
  Be32 params1;
  Reserved<4> reserved0;
  Be32 next_send_psn, cqn_send;
  Be16 roce_entropy;
  Reserved<14> reserved1;
  Be32 params2, rnr_nextrecvpsn, xrcd, cqn_recv;
  Be64 db_rec_addr;
  Be32 qkey, srqn;
  Reserved<16> reserved2;
  Be32 param3;
  Reserved<4> reserved3;
  MttAddress mtt;
};
static_assert(offsetof(QpContext, params1) == 0x70 && offsetof(QpContext, mtt) == 0xc8);

// The bits of the optional parameter mask that differ from InfiniHost's.
inline constexpr uint32_t kOptparRnrRetry = 1 << 13, kOptparCounterIndex = 1 << 20;

// ConnectX has codes for the static rates up to 40 Gb/s. Any other rate gives 0, which means no limit.
inline uint8_t static_rate_code(const ibv_ah_attr& address) {
  const bool limits = address.static_rate >= IBV_RATE_2_5_GBPS && address.static_rate <= IBV_RATE_40_GBPS;
  return limits ? static_cast<uint8_t>(address.static_rate + 5) : 0;
}

// The UDP source port of a RoCE v2 connection, which switches hash to choose a link. Both ends compute the
// same one (mlx4_qp_roce_entropy).
inline uint16_t roce_entropy_for(uint32_t local_qpn, uint32_t remote_qpn) {
  const auto folded = [](uint32_t number) { return number ^ number >> 16; };
  return static_cast<uint16_t>(0xc000 |
                               (folded(local_qpn) ^ (local_qpn != remote_qpn ? folded(remote_qpn) : 0)));
}

}  // namespace rdmapmd::mlx4
