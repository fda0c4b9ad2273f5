// From the attributes of verbs to what a QP's transition takes.
#pragma once

#include "common/mellanox/base/entries.h"
#include "wire/psn.h"

namespace rdmapmd::mellanox {

enum class QpState : uint8_t { reset, init, rtr, rts, send_error, drained, error, draining };
QpState state_for(ibv_qp_state state);
ibv_qp_state verbs_state_of(QpState state);

// One call of modify.
struct Step {
  ibv_qp_attr next;
  int mask;
};

// The fields that a transition takes only when it is told to.
namespace option {
inline constexpr uint32_t kRights = 0xe, kPkey = 1 << 4, kQkey = 1 << 5, kRnrTimer = 1 << 6, kPath = 1 << 7;
inline constexpr uint32_t kFetchesOut = 1 << 8, kFetchesIn = 1 << 9, kRetries = 1 << 12, kTimeout = 1 << 14;
inline constexpr uint32_t kSchedule = 1 << 16;
}  // namespace option

// Bits of a context's `responder`.
uint32_t rights_in(const ibv_qp_attr& attributes);
inline uint32_t fetches_code(uint8_t fetches) { return uint32_t{log2_of(std::bit_ceil(fetches))} << 21; }
inline uint32_t class_and_flow_of(const ibv_global_route& route) {
  return uint32_t{route.traffic_class} << 20 | (route.flow_label & 0xfffff);
}

// As InfiniBand has the address, and with no rate.
DatagramSegment datagram_segment(const ibv_ah_attr& address, uint8_t port, uint32_t pd);

// The two families' contexts give the fields that they share the same names.
template <class Context>
struct QpChange {
  // Whether the step has any of `attributes`. If so, the card is told to take `options`.
  bool gives(const Step& step, int attributes, uint32_t options = 0) {
    if ((step.mask & attributes) != 0) set_bits(optional, options);
    return (step.mask & attributes) != 0;
  }

  // All that is not in the path.
  void take_terms(const Step& step, uint8_t log_message) {
    using namespace option;
    const ibv_qp_attr& next = step.next;
    if (gives(step, IBV_QP_PATH_MTU))
      context.mtu_and_log_message = static_cast<uint8_t>(next.path_mtu << 5 | log_message);
    if (gives(step, IBV_QP_DEST_QPN)) context.peer = next.dest_qp_num;
    if (gives(step, IBV_QP_QKEY, kQkey)) context.qkey = next.qkey;
    if (gives(step, IBV_QP_RETRY_CNT, kRetries)) set_bits(context.requester, uint32_t{next.retry_cnt} << 16);
    if (gives(step, IBV_QP_MAX_QP_RD_ATOMIC, kFetchesOut))
      set_bits(context.requester, fetches_code(next.max_rd_atomic));
    if (gives(step, IBV_QP_SQ_PSN)) context.send_psn = next.sq_psn & wire::Psn::kMask;
    if (gives(step, IBV_QP_MAX_DEST_RD_ATOMIC, kFetchesIn))
      set_bits(context.responder, fetches_code(next.max_dest_rd_atomic));
    if (gives(step, IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC, kRights))
      set_bits(context.responder, rights_in(next));
    if (gives(step, IBV_QP_MIN_RNR_TIMER, kRnrTimer))
      set_bits(context.rnr_timer_and_psn, uint32_t{next.min_rnr_timer} << 24);
    if (gives(step, IBV_QP_RQ_PSN)) set_bits(context.rnr_timer_and_psn, next.rq_psn & wire::Psn::kMask);
  }

  Be32 optional;
  Unused<4> unused;
  Context context;
};

}  // namespace rdmapmd::mellanox
