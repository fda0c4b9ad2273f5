// Listening, connecting and disconnecting.
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

constexpr int kUsualBacklog = 1024;
constexpr uint8_t kMostRetries = 7;
constexpr uint16_t kConsumerReject = 28, kVendorOptionNotSupported = 35;

// In the native API, 0 chooses.
uint8_t literally(uint8_t value) { return value != 0 ? value : RDMAPMD_CM_NONE; }

// `usual` stands for missing terms, and for depths of 0xff.
rdmapmd_cm_param terms_of(const Id& id, const rdma_conn_param* given, const rdma_conn_param& usual) {
  rdmapmd_cm_param param{.size = sizeof param,
                         .qp = id.qp != nullptr ? rdmapmd::verbs::Qp::of(id.qp).native : nullptr,
                         .qp_type = id.qp_type,
                         .conn = given != nullptr ? *given : usual,
                         .traffic_class = id.traffic_class,
                         .ack_timeout = id.ack_timeout ? literally(*id.ack_timeout) : uint8_t{0}};
  param.conn.retry_count = literally(std::min(param.conn.retry_count, kMostRetries));
  param.conn.rnr_retry_count = literally(std::min(param.conn.rnr_retry_count, kMostRetries));
  if (param.conn.responder_resources == RDMA_MAX_RESP_RES)
    param.conn.responder_resources = usual.responder_resources;
  if (param.conn.initiator_depth == RDMA_MAX_INIT_DEPTH) param.conn.initiator_depth = usual.initiator_depth;
  return param;
}

// `step` is the native call that connects or accepts.
int start_connection(Id& id, const rdmapmd_cm_param& param, decltype(rdmapmd_cm_connect) step) {
  for (auto& spare : id.spare_events)
    if (!spare) spare = make_event();
  if (const int status = disconnect_at_exit(*id.home); status != 0) return status;
  id.watch_qp();
  const int status = step(id.native, &param);
  if (status == 0) id.stage = Id::Stage::active;
  return status;
}

bool names_no_qp(const Id& id, const rdma_conn_param* given) {
  return id.qp == nullptr && given == nullptr && id.qp_type != IBV_QPT_UD;
}

int send_request(Id& id, const rdma_conn_param* given) {
  if (id.route.num_paths == 0 || names_no_qp(id, given)) return -EINVAL;
  rdmapmd_device_info info{.size = sizeof info};
  rdmapmd_query_device(id.home->adapter().device, &info);
  rdmapmd_cm_param param = terms_of(id, given,
                                    {.responder_resources = static_cast<uint8_t>(info.attr.max_qp_rd_atom),
                                     .initiator_depth = static_cast<uint8_t>(info.attr.max_qp_init_rd_atom),
                                     .retry_count = kMostRetries,
                                     .rnr_retry_count = kMostRetries});
  std::vector<uint8_t> data = id.connect_data;
  if (const auto* own = static_cast<const uint8_t*>(param.conn.private_data))
    data.insert(data.end(), own, own + param.conn.private_data_len);
  if (data.size() > UINT8_MAX) return -EINVAL;
  param.conn.private_data = data.data();
  param.conn.private_data_len = static_cast<uint8_t>(data.size());
  return start_connection(id, param, rdmapmd_cm_connect);
}

int reject(rdma_cm_id* handle, uint16_t reason, const void* private_data, uint8_t length) {
  return control(handle, [=](Id& id) {
    const int status = rdmapmd_cm_reject_with_reason(id.native, reason, private_data, length);
    if (status == 0 && id.stage == Id::Stage::active) id.stage = Id::Stage::ended;
    return status;
  });
}

}  // namespace

// The native backlog counts only the requests that have not yet reached the channel.
int Id::count_unseen_requests(int change) {
  unseen_requests += change;
  return rdmapmd_cm_listen(native,
                           unseen_requests < backlog ? backlog - unseen_requests : RDMAPMD_CM_BACKLOG_FULL);
}

RDMAPMD_EXPORT int rdma_listen(rdma_cm_id* handle, int backlog) {
  return control(handle, [=](Id& id) {
    id.backlog = backlog > 0 ? backlog : kUsualBacklog;
    const int status = id.count_unseen_requests(0);
    return status != 0 ? status : rdmapmd_cm_query(id.native, &id.route.addr);
  });
}

// After a failure the listener keeps the event, so that the caller can still reject the request.
RDMAPMD_EXPORT int rdma_get_request(rdma_cm_id* handle, rdma_cm_id** made) {
  if (!is_known(handle) || !Id::of(handle).synchronous || made == nullptr) return result_of(EINVAL);
  Id& listener = Id::of(handle);
  if (listener.complete() != 0) return -1;
  if (listener.event->event != RDMA_CM_EVENT_CONNECT_REQUEST) return result_of(EINVAL);
  Id& id = Id::of(listener.event->id);
  std::optional<ibv_qp_init_attr> attr = listener.qp_for_requests;
  if (attr && rdma_create_qp(&id, listener.pd, &*attr) != 0) return -1;

  // The new id keeps the event, and may outlive its listener.
  id.event = std::exchange(listener.event, nullptr);
  id.receipts.owe();
  std::exchange(static_cast<Event*>(id.event)->receipts, &id.receipts)->pay(1);
  *made = &id;
  return 0;
}

RDMAPMD_EXPORT int rdma_connect(rdma_cm_id* handle, rdma_conn_param* given) {
  if (control(handle, [=](Id& id) { return send_request(id, given); }) != 0) return -1;
  return Id::of(handle).complete(/*past_routing=*/true);
}

RDMAPMD_EXPORT int rdma_accept(rdma_cm_id* handle, rdma_conn_param* given) {
  const int result = control(handle, [=](Id& id) {
    if (names_no_qp(id, given)) return -EINVAL;
    const rdmapmd_cm_param param = terms_of(id, given,
                                            {.responder_resources = id.requested.responder_resources,
                                             .initiator_depth = id.requested.initiator_depth,
                                             .rnr_retry_count = kMostRetries});
    const int status = start_connection(id, param, rdmapmd_cm_accept);
    if (status == 0 && id.qp != nullptr) id.qp->state = IBV_QPS_RTS;
    return status;
  });
  if (result != 0) return result;
  if (handle->qp_type != IBV_QPT_UD) return Id::of(handle).complete();
  Id::of(handle).ack_kept_event();  // no event follows a SIDR reply
  return 0;
}

RDMAPMD_EXPORT int rdma_reject(rdma_cm_id* handle, const void* private_data, uint8_t length) {
  return reject(handle, kConsumerReject, private_data, length);
}

RDMAPMD_EXPORT int rdma_reject_ece(rdma_cm_id* handle, const void* private_data, uint8_t length) {
  return reject(handle, kVendorOptionNotSupported, private_data, length);
}

// These two are for a QP that the caller moves.
RDMAPMD_EXPORT int rdma_set_local_ece(rdma_cm_id* handle, ibv_ece* ece) {
  return control(handle, [=](Id& id) {
    if (id.qp != nullptr || ece == nullptr || ece->vendor_id == 0 || ece->comp_mask != 0) return -EINVAL;
    return rdmapmd_cm_set_ece(id.native, ece);
  });
}

RDMAPMD_EXPORT int rdma_get_remote_ece(rdma_cm_id* handle, ibv_ece* ece) {
  return control(handle,
                 [=](Id& id) { return id.qp != nullptr ? -EINVAL : rdmapmd_cm_peer_ece(id.native, ece); });
}

RDMAPMD_EXPORT int rdma_establish(rdma_cm_id* handle) {
  return control(handle, [](Id& id) { return id.qp != nullptr ? -EINVAL : rdmapmd_cm_establish(id.native); });
}

RDMAPMD_EXPORT int rdma_notify(rdma_cm_id* handle, ibv_event_type event) {
  return control(handle, [=](Id& id) { return rdmapmd_cm_notify(id.native, event); });
}

// Programs also call it to flush a QP whose connection has failed, or is not made yet. Only an id that never
// had a peer gets an error.
RDMAPMD_EXPORT int rdma_disconnect(rdma_cm_id* handle) {
  bool had_connection = false;
  const int result = control(handle, [&had_connection](Id& id) {
    const int status = rdmapmd_cm_disconnect(id.native);
    had_connection = status == 0;
    if (id.qp != nullptr) {
      const ibv_qp_attr flush{.qp_state = IBV_QPS_ERR};
      if (!had_connection) rdmapmd_modify_qp(rdmapmd::verbs::Qp::of(id.qp).native, &flush, IBV_QP_STATE);
      id.qp->state = IBV_QPS_ERR;
    }
    return status == -EINVAL && id.stage != Id::Stage::idle ? 0 : status;
  });
  if (result != 0 || !had_connection) return result;
  // A synchronous id whose connection has ended already has nothing to wait for.
  const rdma_cm_event* kept = handle->event;
  const bool connected = kept != nullptr && (kept->event == RDMA_CM_EVENT_ESTABLISHED ||
                                             kept->event == RDMA_CM_EVENT_CONNECT_RESPONSE);
  return connected ? Id::of(handle).complete() : 0;
}

// As on Linux, a QP has no remote rights until it has a peer.
RDMAPMD_EXPORT int rdma_init_qp_attr(rdma_cm_id* handle, ibv_qp_attr* attr, int* mask) {
  return control(handle, [=](Id& id) {
    const int status = id.verbs != nullptr ? rdmapmd_cm_qp_attr(id.native, attr, mask) : -EINVAL;
    if (status != 0) return status;
    if (id.stage == Id::Stage::idle) attr->qp_access_flags = 0;
    if (id.ack_timeout) attr->timeout = *id.ack_timeout;
    return 0;
  });
}
