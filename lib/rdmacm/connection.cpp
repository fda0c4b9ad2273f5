// Listening, connecting and disconnecting.
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

// Linux's max_backlog in ucma.c has the same default.
constexpr int kDefaultBacklog = 1024;
constexpr uint8_t kMaxRetryCount = 7;

// In the native API, 0 selects the default, and RDMAPMD_CM_NONE means a real zero.
uint8_t zero_as_none(uint8_t value) { return value != 0 ? value : RDMAPMD_CM_NONE; }

// Builds the native connection parameters. `defaults` is used if the caller gave none, and for a
// responder_resources or initiator_depth of 0xff.
rdmapmd_cm_param make_cm_param(const Id& id, const rdma_conn_param* user_param,
                               const rdma_conn_param& defaults) {
  rdmapmd_cm_param param{.size = sizeof param,
                         .qp = id.qp != nullptr ? rdmapmd::verbs::Qp::of(id.qp).native : nullptr,
                         .qp_type = id.qp_type,
                         .conn = user_param != nullptr ? *user_param : defaults,
                         .traffic_class = id.traffic_class,
                         .ack_timeout = id.ack_timeout ? zero_as_none(*id.ack_timeout) : uint8_t{0}};
  param.conn.retry_count = zero_as_none(std::min(param.conn.retry_count, kMaxRetryCount));
  param.conn.rnr_retry_count = zero_as_none(std::min(param.conn.rnr_retry_count, kMaxRetryCount));
  if (param.conn.responder_resources == RDMA_MAX_RESP_RES)
    param.conn.responder_resources = defaults.responder_resources;
  if (param.conn.initiator_depth == RDMA_MAX_INIT_DEPTH)
    param.conn.initiator_depth = defaults.initiator_depth;
  return param;
}

// Connects or accepts with a QP that is not in the endpoint's group, so the endpoint is given only its QPN.
// If the accept fails, a QP other than UD is already in RTS and cannot be connected again, so it is moved to
// ERR, as in librdmacm's rdma_accept.
int start_with_driven_qp(Id& id, rdmapmd_cm_param param, bool accepts) {
  const bool datagrams = id.qp->qp_type == IBV_QPT_UD;
  param.qp = nullptr;
  param.qp_type = id.qp->qp_type;
  param.conn.qp_num = id.qp->qp_num;
  param.conn.srq = id.qp->srq != nullptr ? 1 : 0;
  int status = id.bring_up_driven_qp(accepts || datagrams ? IBV_QPS_RTS : IBV_QPS_INIT,
                                     accepts ? &param.conn : nullptr);
  if (status != 0) return status;
  status = (accepts ? api.cm_accept : api.cm_connect)(id.native, &param);
  if (status != 0 && accepts && !datagrams) {
    move_to_error(id.qp);
    set_state(id.qp, IBV_QPS_ERR);
  }
  return status;
}

int start_connection(Id& id, const rdmapmd_cm_param& param, bool accepts) {
  if (id.state == Id::State::active) return -EINVAL;
  for (auto& spare : id.spare_events)
    if (!spare) spare = make_event();
  if (const int status = disconnect_at_exit(*id.cm_device); status != 0) return status;
  id.track_qp();
  id.choose_driven_qp();
  const int status = id.driven_qp != nullptr ? start_with_driven_qp(id, param, accepts)
                                             : (accepts ? api.cm_accept : api.cm_connect)(id.native, &param);
  if (status == 0) id.state = Id::State::active;
  return status;
}

// A connection needs the id's own QP, or parameters that give a QPN.
bool lacks_qp(const Id& id, const rdma_conn_param* user_param) {
  return id.qp == nullptr && user_param == nullptr && id.qp_type != IBV_QPT_UD;
}

int send_connect_request(Id& id, const rdma_conn_param* user_param) {
  if (id.route.num_paths == 0 || lacks_qp(id, user_param)) return -EINVAL;
  rdmapmd_device_info info{.size = sizeof info};
  api.query_device(id.cm_device->adapter().device, &info);
  rdmapmd_cm_param param =
      make_cm_param(id, user_param,
                    {.responder_resources = static_cast<uint8_t>(info.attr.max_qp_rd_atom),
                     .initiator_depth = static_cast<uint8_t>(info.attr.max_qp_init_rd_atom),
                     .retry_count = kMaxRetryCount,
                     .rnr_retry_count = kMaxRetryCount});
  std::vector<uint8_t> data = id.connect_data;
  if (const auto* user_data = static_cast<const uint8_t*>(param.conn.private_data))
    data.insert(data.end(), user_data, user_data + param.conn.private_data_len);
  if (data.size() > UINT8_MAX) return -EINVAL;
  param.conn.private_data = data.data();
  param.conn.private_data_len = static_cast<uint8_t>(data.size());
  return start_connection(id, param, /*accepts=*/false);
}

int reject(rdma_cm_id* handle, uint16_t reason, const void* private_data, uint8_t length) {
  return control(handle, [=](Id& id) {
    const int status = api.cm_reject_with_reason(id.native, reason, private_data, length);
    if (status == 0 && id.state == Id::State::active) id.state = Id::State::ended;
    return status;
  });
}

}  // namespace

// The native backlog counts only the requests that have not yet reached the channel, so those on the channel
// are subtracted from it.
int Id::update_backlog(int change) {
  queued_requests += change;
  return api.cm_listen(native,
                       queued_requests < backlog ? backlog - queued_requests : RDMAPMD_CM_BACKLOG_FULL);
}

RDMAPMD_EXPORT int rdma_listen(rdma_cm_id* handle, int backlog) {
  return control(handle, [=](Id& id) {
    id.backlog = backlog > 0 ? backlog : kDefaultBacklog;
    const int status = id.update_backlog(0);
    return status != 0 ? status : api.cm_query(id.native, &id.route.addr);
  });
}

// After a failure the listener keeps the event, so that the caller can still reject the request.
RDMAPMD_EXPORT int rdma_get_request(rdma_cm_id* handle, rdma_cm_id** created) {
  if (!is_registered(handle) || !Id::of(handle).synchronous || created == nullptr)
    return to_cm_result(EINVAL);
  Id& listener = Id::of(handle);
  if (listener.complete() != 0) return -1;
  if (listener.event->event != RDMA_CM_EVENT_CONNECT_REQUEST) return to_cm_result(EINVAL);
  Id& id = Id::of(listener.event->id);
  std::optional<ibv_qp_init_attr> attr = listener.qp_init_attr;
  if (attr && rdma_create_qp(&id, listener.pd, &*attr) != 0) return -1;

  // The event and its pending acknowledgement move to the new id, which may outlive the listener.
  id.event = std::exchange(listener.event, nullptr);
  id.unacked.count_reported();
  std::exchange(static_cast<Event*>(id.event)->unacked, &id.unacked)->acknowledge(1);
  *created = &id;
  return 0;
}

RDMAPMD_EXPORT int rdma_connect(rdma_cm_id* handle, rdma_conn_param* user_param) {
  if (control(handle, [=](Id& id) { return send_connect_request(id, user_param); }) != 0) return -1;
  return Id::of(handle).complete(/*skip_route_event=*/true);
}

RDMAPMD_EXPORT int rdma_accept(rdma_cm_id* handle, rdma_conn_param* user_param) {
  const int result = control(handle, [=](Id& id) {
    if (lacks_qp(id, user_param)) return -EINVAL;
    const rdmapmd_cm_param param = make_cm_param(id, user_param,
                                                 {.responder_resources = id.request_param.responder_resources,
                                                  .initiator_depth = id.request_param.initiator_depth,
                                                  .rnr_retry_count = kMaxRetryCount});
    const int status = start_connection(id, param, /*accepts=*/true);
    if (status == 0 && id.qp != nullptr) set_state(id.qp, IBV_QPS_RTS);
    return status;
  });
  if (result != 0) return result;
  if (handle->qp_type != IBV_QPT_UD) return Id::of(handle).complete();
  Id::of(handle).ack_last_event();  // no event follows a SIDR_REP
  return 0;
}

RDMAPMD_EXPORT int rdma_reject(rdma_cm_id* handle, const void* private_data, uint8_t length) {
  return reject(handle, kRejConsumerDefined, private_data, length);
}

RDMAPMD_EXPORT int rdma_reject_ece(rdma_cm_id* handle, const void* private_data, uint8_t length) {
  return reject(handle, kRejVendorOptionNotSupported, private_data, length);
}

// The two calls for ECE (enhanced connection establishment) are only for an id without a QP, whose caller
// makes the QP's state transitions itself.
RDMAPMD_EXPORT int rdma_set_local_ece(rdma_cm_id* handle, ibv_ece* ece) {
  return control(handle, [=](Id& id) {
    if (id.qp != nullptr || ece == nullptr || ece->vendor_id == 0 || ece->comp_mask != 0) return -EINVAL;
    return api.cm_set_ece(id.native, ece);
  });
}

RDMAPMD_EXPORT int rdma_get_remote_ece(rdma_cm_id* handle, ibv_ece* ece) {
  return control(handle,
                 [=](Id& id) { return id.qp != nullptr ? -EINVAL : api.cm_peer_ece(id.native, ece); });
}

RDMAPMD_EXPORT int rdma_establish(rdma_cm_id* handle) {
  return control(handle, [](Id& id) { return id.qp != nullptr ? -EINVAL : api.cm_establish(id.native); });
}

RDMAPMD_EXPORT int rdma_notify(rdma_cm_id* handle, ibv_event_type event) {
  return control(handle, [=](Id& id) { return api.cm_notify(id.native, event); });
}

// Programs also call this to flush a QP whose connection has failed, or is not established yet. Only an id
// that never had a peer gets an error.
RDMAPMD_EXPORT int rdma_disconnect(rdma_cm_id* handle) {
  bool had_connection = false;
  const int result = control(handle, [&had_connection](Id& id) {
    if (id.driven_qp != nullptr)
      move_to_error(id.driven_qp);
    else if (id.qp != nullptr)
      rdmapmd::verbs::Qp::of(id.qp).group->drain();
    const int status = api.cm_disconnect(id.native);
    had_connection = status == 0;
    if (id.qp != nullptr) {
      if (!had_connection) move_to_error(id.qp);
      set_state(id.qp, IBV_QPS_ERR);
    }
    return status == -EINVAL && id.state != Id::State::idle ? 0 : status;
  });
  if (result != 0 || !had_connection) return result;
  // A synchronous id whose connection has ended already has nothing to wait for.
  const rdma_cm_event* last_event = handle->event;
  const bool connected = last_event != nullptr && (last_event->event == RDMA_CM_EVENT_ESTABLISHED ||
                                                   last_event->event == RDMA_CM_EVENT_CONNECT_RESPONSE);
  return connected ? Id::of(handle).complete() : 0;
}

// A QP has no remote access flags until it has a peer, as in Linux's cma_ib_init_qp_attr.
RDMAPMD_EXPORT int rdma_init_qp_attr(rdma_cm_id* handle, ibv_qp_attr* attr, int* mask) {
  return control(handle, [=](Id& id) {
    const int status = id.verbs != nullptr ? api.cm_qp_attr(id.native, attr, mask) : -EINVAL;
    if (status != 0) return status;
    if (id.state == Id::State::idle) attr->qp_access_flags = 0;
    if (id.ack_timeout) attr->timeout = *id.ack_timeout;
    return 0;
  });
}
