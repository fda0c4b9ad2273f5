// InfiniHost's EQ, CQ, SRQ and QP contexts (struct mthca_qp_context and its like in Linux). Only the fields
// that the driver uses have names.
#pragma once

#include "common/mellanox/hcr/contexts.h"

namespace rdmapmd::mthca {

using namespace mellanox;

// The TR flag of an EQ or CQ context: the buffer's addresses are translated through the MR of its lkey.
inline constexpr uint32_t kFlagTr = 1 << 18;

struct EqContext {
  static constexpr uint32_t kOwnerHw = 1 << 24, kArmed = 9 << 8;
  static constexpr uint8_t kFirstVector = 128;

  Be32 flags;
  Reserved<8> reserved0;
  uint8_t log_eq_size;
  Reserved<10> reserved1;
  uint8_t interrupt;
  Be32 pd, lkey;
};
static_assert(offsetof(EqContext, lkey) == 0x1c);

struct CqContext {
  Be32 flags;
  Reserved<8> reserved0;
  Be32 logsize_usrpage, error_eqn, comp_eqn, pd, lkey;
  Reserved<16> reserved1;
  Be32 number, ci_db, state_db;  // the CQN, and the indexes of the two doorbell records
};
static_assert(offsetof(CqContext, number) == 0x30);

struct SrqContext {
  Be32 state_logsize_srqn, lkey, db_index;
  Be32 logstride_usrpage;  // log2 of the stride in units of 16 bytes is in the top three bits
  Reserved<8> reserved;
  Be32 eq_pd;
};

struct QpPath {
  uint8_t port;
  Reserved<2> reserved;
  uint8_t pkey_index;
  uint8_t rnr_retry;  // in the top three bits
  uint8_t g_mylmc;
  Be16 lid;
  uint8_t ackto;  // the ACK timeout, in the top five bits
  uint8_t gid_index, rate, hop_limit;
  Be32 sl_tclass_flowlabel;
  wire::Address gid;
};
static_assert(sizeof(QpPath) == 32);

struct QpContext {
  static constexpr uint16_t kDe = 1 << 8;  // in `flags`: the QP raises events
  // In `params1`: how often the QP requests an ACK, how much it may have in flight, and whether it may send
  // RDMA writes (SWE), and RDMA reads and atomics (SRE and SAE).
  static constexpr uint32_t kAckReqFreqAndFlightLimit = 10U << 28 | 9 << 24, kSwe = 1 << 14,
                            kSreSae = 1 << 15 | 1 << 13;
  static constexpr uint32_t kRsc = 1 << 3;  // in `params2`: every receive makes a CQE
  static constexpr uint8_t kUserSchedQueue = 2;

  uint8_t state;  // in the high nibble
  uint8_t service_type;
  Be16 flags;
  Reserved<4> reserved0;
  uint8_t mtu_msgmax, rq_size_stride, sq_size_stride, sched_queue;
  Be32 usr_page, local_qpn, remote_qpn;
  Reserved<8> reserved1;
  QpPath pri_path, alt_path;
  Reserved<4> reserved2;
  Be32 pd;
  Reserved<4> reserved3;
  Be32 wqe_lkey, params1;
  Reserved<4> reserved4;
  Be32 next_send_psn, cqn_send, snd_wqe_base, snd_db_index;
  Reserved<8> reserved5;
  Be32 params2, rnr_nextrecvpsn, ra_buff_index, cqn_recv;
  Reserved<4> reserved6;
  Be32 rcv_db_index, qkey, srqn;
};
static_assert(offsetof(QpContext, params1) == 0x70 && offsetof(QpContext, srqn) == 0xac);

// The bits of the optional parameter mask that differ from ConnectX's. RNR retry has one for each path.
inline constexpr uint32_t kOptparPortNum = 1 << 11, kOptparRnrRetry = 1 << 13 | 1 << 15;

}  // namespace rdmapmd::mthca
