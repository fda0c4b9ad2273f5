// The link between an id and its QP, and the state transitions of a QP that is not in its endpoint's group.
#include "cm/rnr_timer.h"
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;
using rdmapmd::verbs::Qp;

namespace {

void link_to_qp(ibv_qp*& field, std::optional<rdmapmd::ListItem<ibv_qp*>>& link) {
  link.reset();
  if (field == nullptr) return;
  Qp::of(field).had_cm_id = true;
  link.emplace(field, Qp::of(field).cm_id_qp_fields);
}

// Applies rdma_accept's parameters to the QP's attributes. The QP must be ready before the REP is sent, and
// until then the endpoint reports only the REQ's values.
void apply_accepted(ibv_qp_attr& attr, const rdma_conn_param& accepted, std::optional<uint8_t> ack_timeout) {
  attr.max_dest_rd_atomic = accepted.responder_resources;
  attr.max_rd_atomic = std::min(attr.max_rd_atomic, accepted.initiator_depth);
  attr.min_rnr_timer = rdmapmd::cm::rnr_timer_for(accepted.rnr_retry_count);
  attr.timeout = ack_timeout.value_or(attr.timeout);
  if (accepted.responder_resources == 0)
    attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  else
    attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
}

}  // namespace

// rdmapmd_flush() transmits the QP's last ACK, which must be sent before a DREQ.
void rdmapmd::rdmacm::move_to_error(ibv_qp* qp) {
  Group& group = *Qp::of(qp).group;
  std::optional<Group::Call> call;
  if (!group.is_lead()) call.emplace(group);
  verbs::modify_native_qp(Qp::of(qp), {.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
  api.flush(group.native);
}

void Id::track_qp() { link_to_qp(qp, qp_field); }

void Id::choose_driven_qp() {
  driven_qp = qp != nullptr && !Qp::of(qp).group->is_lead() ? qp : nullptr;
  link_to_qp(driven_qp, driven_qp_field);
}

int Id::bring_up_driven_qp(ibv_qp_state last, const rdma_conn_param* accepted) {
  Qp& driven = Qp::of(driven_qp);
  const Group::Call call(*driven.group);
  ibv_qp_attr attr{};
  if (const int status = api.query_qp(driven.native, &attr); status != 0) return status;
  if (attr.qp_state > (driven_qp->qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT)) return -EINVAL;
  for (int next = attr.qp_state + 1; next <= last; ++next) {
    attr = {.qp_state = static_cast<ibv_qp_state>(next)};
    int mask = 0;
    if (const int status = api.cm_qp_attr(native, &attr, &mask); status != 0) return status;
    if (accepted != nullptr) apply_accepted(attr, *accepted, ack_timeout);
    if (const int status = rdmapmd::verbs::modify_native_qp(driven, attr, mask); status != 0) return status;
  }
  return 0;
}

// Sending the RTU or the REJ fails only if the peer has given up meanwhile. This event is then dropped, since
// the next one reports that.
bool Id::drive_qp(rdmapmd_cm_event& next) {
  if (next.type == RDMA_CM_EVENT_REJECTED) move_to_error(driven_qp);
  if (next.type == RDMA_CM_EVENT_DISCONNECTED) {
    // The packets that the peer sent before its DREQ may still wait in the QP's group.
    Group& group = *Qp::of(driven_qp).group;
    const Group::Call call(group);
    group.drain();
  }
  if (next.type != RDMA_CM_EVENT_CONNECT_RESPONSE) return true;
  if (const int status = bring_up_driven_qp(IBV_QPS_RTS); status != 0) {
    move_to_error(driven_qp);
    next = {.type = RDMA_CM_EVENT_CONNECT_ERROR, .status = status, .qp_type = next.qp_type};
    return api.cm_reject_with_reason(native, kRejConsumerDefined, nullptr, 0) == 0;
  }
  next.type = RDMA_CM_EVENT_ESTABLISHED;
  return api.cm_establish(native) == 0;
}
