// An id's addresses, route and options.
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

constexpr uint8_t kMaxAckTimeout = 31;

bool has_known_family(const sockaddr* address) {
  return address != nullptr &&
         (address->sa_family == AF_INET || address->sa_family == AF_INET6 || address->sa_family == AF_IB);
}

// True if binding to the address attaches the id to the device. As with Linux's cma_any_addr, a wildcard or a
// loopback address does not. The exception is a device whose own address is the loopback one.
bool selects_device(const CmDevice& cm_device, const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const in_addr_t ip = ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr);
    return ip != INADDR_ANY && (cm_device.is_loopback || ip >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET);
  }
  const in6_addr& ip = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  return !IN6_IS_ADDR_UNSPECIFIED(&ip) && (cm_device.is_loopback || !IN6_IS_ADDR_LOOPBACK(&ip));
}

int bind_to(Id& id, const sockaddr* address) {
  if (!has_known_family(address)) return -EINVAL;
  if (const int status = api.cm_bind(id.native, address); status != 0) return status;
  if (selects_device(*id.cm_device, *address)) id.attach_device();
  return api.cm_query(id.native, &id.route.addr);
}

// RDMA_OPTION_IB_PATH, which replaces rdma_resolve_route. Of several path records, the primary bidirectional
// one is used, as in Linux's ucma_set_ib_path. If there is none, the first is.
int set_path(Id& id, const void* value, size_t size) {
  if (size == 0 || size % sizeof(ibv_path_data) != 0) return -EINVAL;
  const std::span records(static_cast<const ibv_path_data*>(value), size / sizeof(ibv_path_data));
  const auto primary = std::ranges::find(
      records, uint32_t{IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL},
      &ibv_path_data::flags);
  const ibv_path_record& path = primary != records.end() ? primary->path : records.front().path;
  if (const int status = api.cm_set_path(id.native, &path); status != 0) return status;
  id.attach_device();
  id.fill_path_record();
  id.path.dlid = path.dlid;
  id.path.sl = ntohs(path.qosclass_sl) & 0xf;
  id.path.mtu = std::min<uint8_t>(id.path.mtu, path.mtu & 0x3f);
  id.path.rate = path.rate & 0x3f;
  id.queue_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
  return 0;
}

int set_id_option(Id& id, int name, const void* value, size_t size) {
  const auto* byte = static_cast<const uint8_t*>(value);
  switch (name) {
    case RDMA_OPTION_ID_REUSEADDR:
    case RDMA_OPTION_ID_AFONLY:
      if (int on = 0; size == sizeof on) {
        std::memcpy(&on, value, size);
        return api.cm_set_option(id.native, name, on);
      }
      return -EINVAL;
    case RDMA_OPTION_ID_TOS:
      if (size != sizeof *byte) return -EINVAL;
      id.traffic_class = *byte;
      return 0;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (size != sizeof *byte || *byte > kMaxAckTimeout) return -EINVAL;
      if (id.qp_type != IBV_QPT_RC && id.qp_type != IBV_QPT_XRC_SEND) return -EINVAL;
      id.ack_timeout = *byte;
      return 0;
    default: return -ENOSYS;
  }
}

}  // namespace

void Id::attach_device() {
  verbs = cm_device->context;
  port_num = 1;
  if (pd == nullptr) pd = cm_device->pd;
  api.cm_query(native, &route.addr);
}

// PacketLifeTime is half the local ACK timeout, as in Linux's cma_resolve_iboe_route. Both fields hold
// exponents of two, so halving subtracts 1.
void Id::fill_path_record() {
  constexpr uint8_t kSelectorExactly = 2, kDefaultPacketLifetime = 16;
  ibv_port_attr port{};
  api.query_port(cm_device->adapter().device, port_num, &port);
  const uint8_t timeout = ack_timeout.value_or(0);
  path = {.dgid = route.addr.addr.ibaddr.dgid,
          .sgid = route.addr.addr.ibaddr.sgid,
          .slid = htons(port.lid),
          .hop_limit = 64,
          .traffic_class = traffic_class,
          .reversible = 1,
          .numb_path = 1,
          .pkey = route.addr.addr.ibaddr.pkey,
          .mtu_selector = kSelectorExactly,
          .mtu = static_cast<uint8_t>(port.active_mtu),
          .rate_selector = kSelectorExactly,
          .packet_life_time_selector = kSelectorExactly,
          .packet_life_time = timeout != 0 ? static_cast<uint8_t>(timeout - 1) : kDefaultPacketLifetime};
  route.path_rec = &path;
  route.num_paths = 1;
}

RDMAPMD_EXPORT int rdma_bind_addr(rdma_cm_id* handle, sockaddr* address) {
  return control(handle, [=](Id& id) { return bind_to(id, address); });
}

// Address resolution sends no packets, so the event is queued before the call returns.
RDMAPMD_EXPORT int rdma_resolve_addr(rdma_cm_id* handle, sockaddr* source, sockaddr* destination,
                                     int /*timeout*/) {
  return control_and_complete(handle, [=](Id& id) {
    if (!has_known_family(destination)) return -EINVAL;
    const bool binds = source != nullptr && source->sa_family != AF_UNSPEC && rdma_get_src_port(&id) == 0;
    if (const int status = binds ? bind_to(id, source) : 0; status != 0) return status;
    const int status = api.cm_resolve(id.native, destination);
    if (status != 0 && status != -ENETUNREACH) return status;
    if (status == 0) id.attach_device();
    id.queue_event(status == 0 ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR, status);
    return 0;
  });
}

RDMAPMD_EXPORT int rdma_resolve_route(rdma_cm_id* handle, int /*timeout*/) {
  return control_and_complete(handle, [](Id& id) {
    if (id.route.addr.dst_addr.sa_family == AF_UNSPEC || id.route.num_paths != 0) return -EINVAL;
    id.fill_path_record();
    id.queue_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
    return 0;
  });
}

// The port is at the same offset in sockaddr_in and sockaddr_in6.
RDMAPMD_EXPORT __be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
RDMAPMD_EXPORT __be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

RDMAPMD_EXPORT int rdma_set_option(rdma_cm_id* handle, int level, int name, void* value, size_t size) {
  return control(handle, [=](Id& id) {
    if (value == nullptr && size != 0) return -EFAULT;
    if (level == RDMA_OPTION_ID) return set_id_option(id, name, value, size);
    return level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH ? set_path(id, value, size) : -ENOSYS;
  });
}
