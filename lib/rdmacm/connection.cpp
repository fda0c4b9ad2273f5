// Listening, connecting and disconnecting.
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

// `usual` stands for missing terms, and for depths of 0xff.
rdmapmd_cm_param terms_of(const Id& id, const rdma_conn_param* given, const rdma_conn_param& usual) {
  rdmapmd_cm_param param{.size = sizeof param,
                         .qp = id.qp != nullptr ? rdmapmd::verbs::Qp::of(id.qp).native : nullptr,
                         .qp_type = id.qp_type,
                         .conn = given != nullptr ? *given : usual,
                         .traffic_class = id.traffic_class,
                         .ack_timeout = id.ack_timeout};
  if (param.conn.responder_resources == RDMA_MAX_RESP_RES)
    param.conn.responder_resources = usual.responder_resources;
  if (param.conn.initiator_depth == RDMA_MAX_INIT_DEPTH) param.conn.initiator_depth = usual.initiator_depth;
  return param;
}

}  // namespace

RDMAPMD_EXPORT int rdma_listen(rdma_cm_id* handle, int backlog) {
  return control(handle, [=](Id& id) {
    const int status = rdmapmd_cm_listen(id.native, backlog);
    return status != 0 ? status : rdmapmd_cm_query(id.native, &id.route.addr);
  });
}

RDMAPMD_EXPORT int rdma_get_request(rdma_cm_id* handle, rdma_cm_id** made) {
  if (!is_known(handle) || !Id::of(handle).synchronous) return result_of(EINVAL);
  Id& listener = Id::of(handle);
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(listener.channel, &event) != 0) return -1;
  if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
    rdma_ack_cm_event(event);
    return result_of(EINVAL);
  }
  // The new id keeps the event, and may outlive its listener.
  Id& id = Id::of(event->id);
  id.receipts.owe();
  listener.receipts.pay(1);
  event->listen_id = nullptr;
  id.event = event;
  std::optional<ibv_qp_init_attr> attr = listener.qp_for_requests;
  if (rdma_migrate_id(&id, nullptr) != 0 || (attr && rdma_create_qp(&id, listener.pd, &*attr) != 0)) {
    const int error = errno;
    rdma_destroy_id(&id);
    return result_of(error);
  }
  *made = &id;
  return 0;
}

RDMAPMD_EXPORT int rdma_connect(rdma_cm_id* handle, rdma_conn_param* given) {
  return request(handle, [=](Id& id) {
    rdmapmd_device_info info{.size = sizeof info};
    rdmapmd_query_device(rdmapmd::verbs::adapter_of(id.home->context).device, &info);
    const rdmapmd_cm_param param =
        terms_of(id, given,
                 {.responder_resources = static_cast<uint8_t>(info.attr.max_qp_rd_atom),
                  .initiator_depth = static_cast<uint8_t>(info.attr.max_qp_init_rd_atom),
                  .retry_count = 7,
                  .rnr_retry_count = 7});
    return id.route.num_paths == 0 ? -EINVAL : rdmapmd_cm_connect(id.native, &param);
  });
}

// Nothing follows the answer to a UD lookup.
RDMAPMD_EXPORT int rdma_accept(rdma_cm_id* handle, rdma_conn_param* given) {
  const int result = control(handle, [=](Id& id) {
    const rdmapmd_cm_param param = terms_of(id, given,
                                            {.responder_resources = id.requested.responder_resources,
                                             .initiator_depth = id.requested.initiator_depth,
                                             .rnr_retry_count = 7});
    const int status = rdmapmd_cm_accept(id.native, &param);
    if (status == 0 && id.qp != nullptr) id.qp->state = IBV_QPS_RTS;
    return status;
  });
  return result != 0 || handle->qp_type == IBV_QPT_UD ? result : Id::of(handle).complete();
}

RDMAPMD_EXPORT int rdma_reject(rdma_cm_id* handle, const void* private_data, uint8_t length) {
  return control(handle, [=](Id& id) { return rdmapmd_cm_reject(id.native, private_data, length); });
}

RDMAPMD_EXPORT int rdma_establish(rdma_cm_id* handle) {
  return control(handle, [](Id& id) { return rdmapmd_cm_establish(id.native); });
}

// A reply is repeated until its confirmation arrives, so the hint is not needed.
RDMAPMD_EXPORT int rdma_notify(rdma_cm_id* handle, ibv_event_type event) {
  return control(handle, [=](Id&) { return event == IBV_EVENT_COMM_EST ? 0 : -EINVAL; });
}

RDMAPMD_EXPORT int rdma_disconnect(rdma_cm_id* handle) {
  const int result = control(handle, [](Id& id) {
    const int status = rdmapmd_cm_disconnect(id.native);
    if (status == 0 && id.qp != nullptr) id.qp->state = IBV_QPS_ERR;
    return status;
  });
  if (result != 0) return result;
  const bool ended = handle->event != nullptr && handle->event->event != RDMA_CM_EVENT_ESTABLISHED;
  return ended ? 0 : Id::of(handle).complete();
}

RDMAPMD_EXPORT int rdma_init_qp_attr(rdma_cm_id* handle, ibv_qp_attr* attr, int* mask) {
  return control(handle, [=](Id& id) { return rdmapmd_cm_qp_attr(id.native, attr, mask); });
}
