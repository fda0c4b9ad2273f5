// An id's addresses, route and options.
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

constexpr uint8_t kLongestAckTimeout = 31;

bool has_known_family(const sockaddr* address) {
  return address != nullptr &&
         (address->sa_family == AF_INET || address->sa_family == AF_INET6 || address->sa_family == AF_IB);
}

// As on Linux, a wildcard names no device. Nor does a loopback address, unless it is the device's own.
bool names_device(const Home& home, const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const in_addr_t ip = ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr);
    return ip != INADDR_ANY && (home.is_loopback || ip >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET);
  }
  const in6_addr& ip = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  return !IN6_IS_ADDR_UNSPECIFIED(&ip) && (home.is_loopback || !IN6_IS_ADDR_LOOPBACK(&ip));
}

int bind_to(Id& id, const sockaddr* address) {
  if (!has_known_family(address)) return -EINVAL;
  if (const int status = rdmapmd_cm_bind(id.native, address); status != 0) return status;
  if (names_device(*id.home, *address)) id.take_device();
  return rdmapmd_cm_query(id.native, &id.route.addr);
}

// In place of rdma_resolve_route. Of several records, the primary one for both directions counts.
int set_path(Id& id, const void* value, size_t size) {
  if (size == 0 || size % sizeof(ibv_path_data) != 0) return -EINVAL;
  const std::span records(static_cast<const ibv_path_data*>(value), size / sizeof(ibv_path_data));
  const auto primary = std::ranges::find(
      records, uint32_t{IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL},
      &ibv_path_data::flags);
  const ibv_path_record& path = primary != records.end() ? primary->path : records.front().path;
  if (const int status = rdmapmd_cm_set_path(id.native, &path); status != 0) return status;
  id.take_device();
  id.take_route();
  id.path.dlid = path.dlid;
  id.path.sl = ntohs(path.qosclass_sl) & 0xf;
  id.path.mtu = std::min<uint8_t>(id.path.mtu, path.mtu & 0x3f);
  id.path.rate = path.rate & 0x3f;
  id.raise(RDMA_CM_EVENT_ROUTE_RESOLVED);
  return 0;
}

int set_id_option(Id& id, int name, const void* value, size_t size) {
  const auto* byte = static_cast<const uint8_t*>(value);
  switch (name) {
    case RDMA_OPTION_ID_REUSEADDR:
    case RDMA_OPTION_ID_AFONLY:
      if (int on = 0; size == sizeof on) {
        std::memcpy(&on, value, size);
        return rdmapmd_cm_set_option(id.native, name, on);
      }
      return -EINVAL;
    case RDMA_OPTION_ID_TOS:
      if (size != sizeof *byte) return -EINVAL;
      id.traffic_class = *byte;
      return 0;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (size != sizeof *byte || *byte > kLongestAckTimeout) return -EINVAL;
      if (id.qp_type != IBV_QPT_RC && id.qp_type != IBV_QPT_XRC_SEND) return -EINVAL;
      id.ack_timeout = *byte;
      return 0;
    default: return -ENOSYS;
  }
}

}  // namespace

void Id::take_device() {
  verbs = home->context;
  port_num = 1;
  if (pd == nullptr) pd = home->pd;
  rdmapmd_cm_query(native, &route.addr);
}

// A packet lives for half of the ACK timeout.
void Id::take_route() {
  constexpr uint8_t kExactly = 2, kUsualPacketLifetime = 16;
  ibv_port_attr port{};
  rdmapmd_query_port(home->adapter().device, port_num, &port);
  const uint8_t timeout = ack_timeout.value_or(0);
  path = {.dgid = route.addr.addr.ibaddr.dgid,
          .sgid = route.addr.addr.ibaddr.sgid,
          .slid = htons(port.lid),
          .hop_limit = 64,
          .traffic_class = traffic_class,
          .reversible = 1,
          .numb_path = 1,
          .pkey = route.addr.addr.ibaddr.pkey,
          .mtu_selector = kExactly,
          .mtu = static_cast<uint8_t>(port.active_mtu),
          .rate_selector = kExactly,
          .packet_life_time_selector = kExactly,
          .packet_life_time = timeout != 0 ? static_cast<uint8_t>(timeout - 1) : kUsualPacketLifetime};
  route.path_rec = &path;
  route.num_paths = 1;
}

RDMAPMD_EXPORT int rdma_bind_addr(rdma_cm_id* handle, sockaddr* address) {
  return control(handle, [=](Id& id) { return bind_to(id, address); });
}

// No traffic is needed, so the event is there at once.
RDMAPMD_EXPORT int rdma_resolve_addr(rdma_cm_id* handle, sockaddr* source, sockaddr* destination,
                                     int /*timeout*/) {
  return request(handle, [=](Id& id) {
    if (!has_known_family(destination)) return -EINVAL;
    const bool binds = source != nullptr && source->sa_family != AF_UNSPEC && rdma_get_src_port(&id) == 0;
    if (const int status = binds ? bind_to(id, source) : 0; status != 0) return status;
    const int status = rdmapmd_cm_resolve(id.native, destination);
    if (status != 0 && status != -ENETUNREACH) return status;
    if (status == 0) id.take_device();
    id.raise(status == 0 ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR, status);
    return 0;
  });
}

RDMAPMD_EXPORT int rdma_resolve_route(rdma_cm_id* handle, int /*timeout*/) {
  return request(handle, [](Id& id) {
    if (id.route.addr.dst_addr.sa_family == AF_UNSPEC || id.route.num_paths != 0) return -EINVAL;
    id.take_route();
    id.raise(RDMA_CM_EVENT_ROUTE_RESOLVED);
    return 0;
  });
}

// The port lies in the same place in both families.
RDMAPMD_EXPORT __be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
RDMAPMD_EXPORT __be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

RDMAPMD_EXPORT int rdma_set_option(rdma_cm_id* handle, int level, int name, void* value, size_t size) {
  return control(handle, [=](Id& id) {
    if (value == nullptr && size != 0) return -EFAULT;
    if (level == RDMA_OPTION_ID) return set_id_option(id, name, value, size);
    return level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH ? set_path(id, value, size) : -ENOSYS;
  });
}
