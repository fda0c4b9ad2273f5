// The C API for connection management.
#include "rdmadev/boundary.h"
#include "rdmadev/endpoint.h"
#include "rdmapmd_config.h"

using namespace rdmapmd;

namespace {

constexpr uint16_t kConsumerDefined = 28, kVendorOptionNotSupported = 35;  // REJ reasons

template <class Call>
int with_endpoint(rdmapmd_cm* handle, Call call, const char* name = __builtin_FUNCTION()) {
  return status_of(
      [&, cm = static_cast<Cm*>(handle)]() -> Result<> {
        RDMAPMD_TRY(require("the endpoint", cm));
        return call(*cm);
      },
      name);
}

Result<> check_address(const sockaddr* address) {
  RDMAPMD_TRY(require("the address", address));
  if (address->sa_family == AF_INET || address->sa_family == AF_INET6) return {};
  return fail(EAFNOSUPPORT, "the address is neither IPv4 nor IPv6");
}

// The common part of connect and accept. It checks the parameters, fills in their defaults and calls `step`.
// If that succeeds, it attaches the QP to the endpoint.
Result<> connect_or_accept(Cm& cm, const rdmapmd_cm_param* given,
                           Result<> (Cm::*step)(const rdmapmd_cm_param&)) {
  auto copied = copy_in(given);
  RDMAPMD_TRY(copied);
  rdmapmd_cm_param& param = *copied;
  RDMAPMD_TRY(cm.require_device());
  auto* qp = static_cast<Qp*>(param.qp);
  if (qp != nullptr) {
    if (&qp->group != &cm.group) return fail(EINVAL, "an endpoint and its QP must be in one poll group");
    param.qp_type = qp->type;
    param.conn.qp_num = qp->number;
    param.conn.srq = qp->has_srq ? 1 : 0;
  }
  const ibv_device_attr& limits = cm.group.device.info.attr;
  if (param.qp_type != IBV_QPT_XRC_SEND && param.qp_type != IBV_QPT_XRC_RECV)
    RDMAPMD_TRY(require_range("qp_type", param.qp_type, IBV_QPT_RC, IBV_QPT_UD));
  RDMAPMD_TRY(require_range("responder_resources", param.conn.responder_resources, 0, limits.max_qp_rd_atom));
  RDMAPMD_TRY(require_range("initiator_depth", param.conn.initiator_depth, 0, limits.max_qp_init_rd_atom));
  if (param.ack_timeout != RDMAPMD_CM_NONE)
    RDMAPMD_TRY(require_range("ack_timeout", param.ack_timeout, 0, 31));
  RDMAPMD_TRY(require_range("cm_retries", param.cm_retries, 0, 15));
  constexpr uint8_t kMaxRetryCount = 7;
  for (uint8_t* retries : {&param.conn.retry_count, &param.conn.rnr_retry_count})
    *retries = std::min(value_or_default(*retries, kMaxRetryCount), kMaxRetryCount);
  if (param.conn.private_data == nullptr) param.conn.private_data_len = 0;
  return (cm.*step)(param).map([&] { cm.set_qp(qp); });
}

}  // namespace

rdmapmd_cm* rdmapmd_cm_create(rdmapmd_group* handle, const rdmapmd_cm_init* given) {
  return handle_of<Cm>([=, group = static_cast<Group*>(handle)]() -> Made<Cm> {
    RDMAPMD_TRY(require("the group", group));
    auto init = copy_in(given);
    RDMAPMD_TRY(init);
    constexpr std::array kSpaces{RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB, RDMA_PS_IPOIB};
    if (std::ranges::count(kSpaces, init->port_space) == 0) return fail(EINVAL, "the port space is unknown");
    if (group->endpoints.count() >= config::kMaxEndpoints)
      return fail(ENOMEM, "the poll group has its limit of {} endpoints", config::kMaxEndpoints);
    return group->create_cm(*init);
  });
}

int rdmapmd_cm_destroy(rdmapmd_cm* handle) {
  return with_endpoint(handle, [](Cm& cm) {
    delete &cm;
    return Result<>();
  });
}

void rdmapmd_cm_set_context(rdmapmd_cm* cm, void* context) { static_cast<Cm*>(cm)->context = context; }

int rdmapmd_cm_set_option(rdmapmd_cm* handle, int option, int on) {
  return with_endpoint(handle, [=](Cm& cm) -> Result<> {
    if (option == RDMA_OPTION_ID_REUSEADDR) return cm.set_reuse_address(on != 0);
    if (option == RDMA_OPTION_ID_AFONLY) return cm.set_af_only(on != 0);
    return fail(ENOSYS, "the option {} is neither RDMA_OPTION_ID_REUSEADDR nor RDMA_OPTION_ID_AFONLY",
                option);
  });
}

int rdmapmd_cm_bind(rdmapmd_cm* handle, const sockaddr* address) {
  return with_endpoint(
      handle, [=](Cm& cm) { return check_address(address).and_then([&] { return cm.bind(*address); }); });
}

int rdmapmd_cm_listen(rdmapmd_cm* handle, int backlog) {
  constexpr uint32_t kDefaultBacklog = 1024;
  const uint32_t limit = backlog == RDMAPMD_CM_BACKLOG_FULL ? 0
                         : backlog > 0                      ? static_cast<uint32_t>(backlog)
                                                            : kDefaultBacklog;
  return with_endpoint(
      handle, [=](Cm& cm) { return cm.require_device().and_then([&] { return cm.listen(limit); }); });
}

int rdmapmd_cm_resolve(rdmapmd_cm* handle, const sockaddr* peer) {
  return with_endpoint(
      handle, [=](Cm& cm) { return check_address(peer).and_then([&] { return cm.resolve(*peer); }); });
}

int rdmapmd_cm_set_path(rdmapmd_cm* handle, const ibv_path_record* path) {
  return with_endpoint(handle, [=](Cm& cm) {
    return require("the path", path).and_then([&] { return cm.set_path_record(*path); });
  });
}

int rdmapmd_cm_set_ece(rdmapmd_cm* handle, const ibv_ece* ece) {
  return with_endpoint(handle, [=](Cm& cm) -> Result<> {
    RDMAPMD_TRY(require("ece", ece));
    RDMAPMD_TRY(require_range("vendor_id", ece->vendor_id, 0, (1 << 24) - 1));
    if (ece->comp_mask != 0) return fail(EINVAL, "comp_mask is {:#x}: give 0", ece->comp_mask);
    cm.ece = *ece;
    return {};
  });
}

int rdmapmd_cm_peer_ece(rdmapmd_cm* handle, ibv_ece* ece) {
  return with_endpoint(handle,
                       [=](const Cm& cm) { return require("ece", ece).map([&] { *ece = cm.peer_ece; }); });
}

int rdmapmd_cm_connect(rdmapmd_cm* handle, const rdmapmd_cm_param* param) {
  return with_endpoint(handle, [=](Cm& cm) { return connect_or_accept(cm, param, &Cm::connect); });
}

int rdmapmd_cm_accept(rdmapmd_cm* handle, const rdmapmd_cm_param* param) {
  return with_endpoint(handle, [=](Cm& cm) { return connect_or_accept(cm, param, &Cm::accept); });
}

int rdmapmd_cm_reject(rdmapmd_cm* handle, const void* private_data, uint8_t length) {
  return rdmapmd_cm_reject_with_reason(handle, kConsumerDefined, private_data, length);
}

// An application may give only two REJ reasons. The others belong to the CM, and a peer's CM acts on them.
int rdmapmd_cm_reject_with_reason(rdmapmd_cm* handle, uint16_t reason, const void* private_data,
                                  uint8_t length) {
  const std::span bytes(static_cast<const uint8_t*>(private_data), private_data != nullptr ? length : 0U);
  return with_endpoint(handle, [=](Cm& cm) -> Result<> {
    if (reason == kConsumerDefined || reason == kVendorOptionNotSupported) return cm.reject(reason, bytes);
    return fail(EINVAL, "the reason is {}: give {} or {}", reason, kConsumerDefined,
                kVendorOptionNotSupported);
  });
}

int rdmapmd_cm_hand_over(rdmapmd_cm* handle, rdmapmd_group* group) {
  return with_endpoint(handle, [target = static_cast<Group*>(group)](Cm& cm) -> Result<> {
    RDMAPMD_TRY(require("the group", target));
    if (&target->device != &cm.group.device)
      return fail(EINVAL, "a request can go only to a group of its own device");
    return cm.hand_over(*target).map([&cm] { delete &cm; });
  });
}

int rdmapmd_cm_establish(rdmapmd_cm* handle) {
  return with_endpoint(handle, [](Cm& cm) { return cm.establish(); });
}

int rdmapmd_cm_notify(rdmapmd_cm* handle, ibv_event_type event) {
  return with_endpoint(handle, [=](Cm& cm) -> Result<> {
    if (event != IBV_EVENT_COMM_EST) return fail(EINVAL, "an endpoint takes only IBV_EVENT_COMM_EST");
    return cm.notify_established();
  });
}

int rdmapmd_cm_disconnect(rdmapmd_cm* handle) {
  return with_endpoint(handle, [](Cm& cm) { return cm.disconnect(); });
}

int rdmapmd_cm_qp_attr(rdmapmd_cm* handle, ibv_qp_attr* attr, int* mask) {
  return with_endpoint(handle, [=](const Cm& cm) -> Result<> {
    RDMAPMD_TRY(require("attr or mask", attr, mask));
    RDMAPMD_TRY(require_range("qp_state", attr->qp_state, IBV_QPS_INIT, IBV_QPS_RTS));
    return cm.qp_attributes(*attr).map([=](int found) { *mask = found; });
  });
}

int rdmapmd_cm_query(rdmapmd_cm* handle, rdma_addr* addresses) {
  return with_endpoint(handle, [=](const Cm& cm) {
    return require("addresses", addresses).map([&] { *addresses = cm.addresses(); });
  });
}

uint16_t rdmapmd_poll_cm_events(rdmapmd_group* handle, rdmapmd_cm_event* events, uint16_t count) {
  static_cast<Group*>(handle)->mailbox->run();
  auto& waiting = static_cast<Group*>(handle)->cm_events;
  uint16_t found = 0;
  for (; found < count && !waiting.empty(); waiting.front().unlink()) {
    rdmapmd_cm_event& event = events[found++] = waiting.front().event;
    auto& cm = *static_cast<Cm*>(event.cm);
    event.context = cm.context;
    cm.on_event_polled();
  }
  return found;
}
