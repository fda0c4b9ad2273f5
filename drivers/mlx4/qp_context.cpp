#include "mlx4/qp_context.h"

#include "mlx4/memory.h"

namespace rdmapmd::mlx4 {
namespace {

// By ibv_qp_state.
constexpr std::array kStates{QpState::reset,   QpState::init,       QpState::rtr,  QpState::rts,
                             QpState::drained, QpState::send_error, QpState::error};

uint32_t log_of(uint8_t fetches) { return log2_of(std::bit_ceil(fetches)); }

uint32_t rights_in(const ibv_qp_attr& attributes) {
  const auto right = [&](unsigned flag, uint32_t bit) {
    return (attributes.qp_access_flags & flag) != 0 ? bit : 0;
  };
  const uint32_t fetches =
      right(IBV_ACCESS_REMOTE_READ, QpContext::kRead) | right(IBV_ACCESS_REMOTE_ATOMIC, QpContext::kAtomic);
  return right(IBV_ACCESS_REMOTE_WRITE, QpContext::kWrite) |
         (attributes.max_dest_rd_atomic != 0 ? fetches : 0);
}

QpPath path_to(const Port& port, const ibv_ah_attr& peer, const wire::Mac& next_hop) {
  QpPath path = port.path(peer.sl);
  path.global_and_mac_index = QpPath::kGlobal;
  path.gid_index = peer.grh.sgid_index;
  path.rate = rate_of(peer);
  path.hop_limit = hop_limit_of(peer.grh);
  path.class_and_flow = class_and_flow_of(peer.grh);
  path.gid = wire::Address::of(peer.grh.dgid);
  path.forced = QpPath::kForcePriority;
  path.mac = next_hop;
  port.tag(path);
  return path;
}

}  // namespace

QpState state_for(ibv_qp_state state) { return kStates.at(state); }

ibv_qp_state verbs_state_of(QpState state) {
  if (state == QpState::draining) return IBV_QPS_SQD;
  return static_cast<ibv_qp_state>(std::ranges::find(kStates, state) - kStates.begin());
}

ibv_event_type verbs_event_of(EventType event) {
  switch (event) {
    case EventType::established: return IBV_EVENT_COMM_EST;
    case EventType::drained: return IBV_EVENT_SQ_DRAINED;
    case EventType::invalid_request: return IBV_EVENT_QP_REQ_ERR;
    case EventType::access_error: return IBV_EVENT_QP_ACCESS_ERR;
    default: return IBV_EVENT_QP_FATAL;
  }
}

QpChange change_for(const Connection& qp, const Step& step, const wire::Mac& next_hop) {
  constexpr uint8_t kDatagrams = IBV_MTU_4096 << 5 | 13;
  const ibv_qp_attr& next = step.next;
  QpChange change{};
  QpContext& context = change.context;
  const auto gives = [&](int attributes, uint32_t optional = 0) {
    if ((step.mask & attributes) != 0) set_bits(change.optional, optional);
    return (step.mask & attributes) != 0;
  };

  if (qp.type == IBV_QPT_UD) context.mtu_and_log_message = kDatagrams;
  if (qp.type == IBV_QPT_UD && next.qp_state == IBV_QPS_RTR) {
    context.path = qp.port.path();
    context.path.global_and_mac_index = QpPath::kGlobal;
    set_bits(change.optional, QpChange::kPath | QpChange::kCounter);
  }
  if (gives(IBV_QP_AV, QpChange::kPath | QpChange::kSchedule | QpChange::kCounter)) {
    context.path = path_to(qp.port, next.ah_attr, next_hop);
    context.roce_mode = qp.port.speaks_v2() ? QpContext::kRoceV2 : 0;
  }
  gives(IBV_QP_PKEY_INDEX, QpChange::kPkey);
  if (gives(IBV_QP_PATH_MTU))
    context.mtu_and_log_message = static_cast<uint8_t>(next.path_mtu << 5 | qp.log_message);
  if (gives(IBV_QP_DEST_QPN)) context.peer = next.dest_qp_num;
  if (gives(IBV_QP_QKEY, QpChange::kQkey)) context.qkey = next.qkey;
  if (gives(IBV_QP_TIMEOUT, QpChange::kTimeout))
    context.path.timeout_and_link_type = static_cast<uint8_t>(next.timeout << 3);
  if (gives(IBV_QP_RNR_RETRY, QpChange::kRnrRetries))
    set_bits(context.requester, uint32_t{next.rnr_retry} << 13);
  if (gives(IBV_QP_RETRY_CNT, QpChange::kRetries))
    set_bits(context.requester, uint32_t{next.retry_cnt} << 16);
  if (gives(IBV_QP_MAX_QP_RD_ATOMIC, QpChange::kFetchesOut))
    set_bits(context.requester, log_of(next.max_rd_atomic) << 21);
  if (gives(IBV_QP_SQ_PSN)) context.send_psn = next.sq_psn & Cqe::kNumberBits;
  if (gives(IBV_QP_SQ_PSN) && qp.port.speaks_v2())
    context.source_port = source_port_for(qp.number, next.dest_qp_num);
  if (gives(IBV_QP_MAX_DEST_RD_ATOMIC, QpChange::kFetchesIn))
    set_bits(context.responder, log_of(next.max_dest_rd_atomic) << 21);
  if (gives(IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC, QpChange::kRights))
    set_bits(context.responder, rights_in(next));
  if (gives(IBV_QP_MIN_RNR_TIMER, QpChange::kRnrTimer))
    set_bits(context.rnr_timer_and_psn, uint32_t{next.min_rnr_timer} << 24);
  if (gives(IBV_QP_RQ_PSN)) set_bits(context.rnr_timer_and_psn, next.rq_psn & Cqe::kNumberBits);
  return change;
}

}  // namespace rdmapmd::mlx4
