// Converts the attributes of ibv_modify_qp to the QP context (QPC), for the fields that both families share.
// __mlx4_ib_modify_qp and __mthca_modify_qp show the encoding.
#pragma once

#include "common/mellanox/hcr/descriptors.h"
#include "common/mellanox/hw_qp.h"
#include "wire/psn.h"

namespace rdmapmd::mellanox {

// The bits of `params2` that enable remote reads, writes and atomics (RRE, RWE and RAE).
uint32_t remote_access_bits(const ibv_qp_attr& attributes);
inline uint32_t encode_rd_atomic(uint8_t rd_atomic) {
  return uint32_t{log2_of(std::bit_ceil(rd_atomic))} << 21;
}
inline uint32_t tclass_flowlabel_of(const ibv_global_route& route) {
  return uint32_t{route.traffic_class} << 20 | (route.flow_label & 0xfffff);
}

// Builds an InfiniBand address vector. The caller sets the static rate, whose encoding differs by family.
DatagramSegment datagram_segment(const ibv_ah_attr& address, uint8_t port, uint32_t pd);

// The mailbox of a QP transition or of QUERY_QP. `Context` is a family's QPC, and both use the same names for
// the fields that they share.
template <class Context>
struct QpParam {
  // Returns whether `change` sets any of `attributes`, and if so adds `optpar_bits` to the mask.
  bool sets(const QpModify& change, int attributes, uint32_t optpar_bits = 0) {
    if ((change.mask & attributes) != 0) set_bits(opt_param_mask, optpar_bits);
    return (change.mask & attributes) != 0;
  }

  // Encodes the attributes that are not part of the path.
  void set_common_fields(const QpModify& change, uint8_t log_max_msg) {
    using namespace optpar;
    const ibv_qp_attr& next = change.next;
    if (sets(change, IBV_QP_PATH_MTU))
      context.mtu_msgmax = static_cast<uint8_t>(next.path_mtu << 5 | log_max_msg);
    if (sets(change, IBV_QP_DEST_QPN)) context.remote_qpn = next.dest_qp_num;
    if (sets(change, IBV_QP_QKEY, kQkey)) context.qkey = next.qkey;
    if (sets(change, IBV_QP_RETRY_CNT, kRetryCount))
      set_bits(context.params1, uint32_t{next.retry_cnt} << 16);
    if (sets(change, IBV_QP_MAX_QP_RD_ATOMIC, kSraMax))
      set_bits(context.params1, encode_rd_atomic(next.max_rd_atomic));
    if (sets(change, IBV_QP_SQ_PSN)) context.next_send_psn = next.sq_psn & wire::Psn::kMask;
    if (sets(change, IBV_QP_MAX_DEST_RD_ATOMIC, kRraMax))
      set_bits(context.params2, encode_rd_atomic(next.max_dest_rd_atomic));
    if (sets(change, IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC, kRreRaeRwe))
      set_bits(context.params2, remote_access_bits(next));
    if (sets(change, IBV_QP_MIN_RNR_TIMER, kRnrTimeout))
      set_bits(context.rnr_nextrecvpsn, uint32_t{next.min_rnr_timer} << 24);
    if (sets(change, IBV_QP_RQ_PSN)) set_bits(context.rnr_nextrecvpsn, next.rq_psn & wire::Psn::kMask);
  }

  Be32 opt_param_mask;
  Reserved<4> reserved;
  Context context;
};

}  // namespace rdmapmd::mellanox
