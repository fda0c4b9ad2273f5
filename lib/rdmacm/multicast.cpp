// Over RoCE a multicast group's GID is its IP address, and no one need be asked to join it.
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

std::optional<ibv_gid> group_at(const sockaddr* address) {
  if (address != nullptr && address->sa_family == AF_INET6) {
    const in6_addr& ip = reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
    if (IN6_IS_ADDR_MULTICAST(&ip)) return std::bit_cast<ibv_gid>(ip);
  }
  if (address != nullptr && address->sa_family == AF_INET) {
    const in_addr_t ip = reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr;
    if (IN_MULTICAST(ntohl(ip)))
      return std::bit_cast<ibv_gid>(std::array<uint32_t, 4>{0, 0, htonl(0xffff), ip});
  }
  return std::nullopt;
}

// The first GID of the group's version of IP, or else the first of all.
uint8_t source_for(const Id& id, const ibv_gid& group) {
  ibv_gid_entry own{};
  for (uint8_t index = 0;
       rdmapmd_query_gid(rdmapmd::verbs::adapter_of(id.verbs).device, id.port_num, index, &own) == 0; ++index)
    if (IN6_IS_ADDR_V4MAPPED(&own.gid) == IN6_IS_ADDR_V4MAPPED(&group)) return index;
  return 0;
}

}  // namespace

std::vector<ibv_gid>::iterator rdmapmd::rdmacm::find_group(Id& id, const ibv_gid& gid) {
  return std::ranges::find_if(id.multicast_groups,
                              [&gid](const ibv_gid& each) { return std::ranges::equal(each.raw, gid.raw); });
}

RDMAPMD_EXPORT int rdma_join_multicast_ex(rdma_cm_id* handle, rdma_cm_join_mc_attr_ex* attr, void* context) {
  return request(handle, [=](Id& id) {
    if (attr->comp_mask != (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
        attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
      return -EINVAL;
    const auto group = group_at(attr->addr);
    if (!group || id.verbs == nullptr || id.qp_type != IBV_QPT_UD) return -EINVAL;
    if (find_group(id, *group) != id.multicast_groups.end()) return -EADDRINUSE;
    if (attr->join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER) id.multicast_groups.push_back(*group);
    rdma_cm_event joined{.event = RDMA_CM_EVENT_MULTICAST_JOIN};
    joined.param.ud = {.private_data = context,
                       .ah_attr = {.grh = {.dgid = *group,
                                           .sgid_index = source_for(id, *group),
                                           .hop_limit = 64,
                                           .traffic_class = id.traffic_class},
                                   .is_global = 1,
                                   .port_num = id.port_num},
                       .qp_num = 0xffffff,
                       .qkey = RDMA_UDP_QKEY};
    id.raise(joined);
    return 0;
  });
}

RDMAPMD_EXPORT int rdma_join_multicast(rdma_cm_id* id, sockaddr* address, void* context) {
  rdma_cm_join_mc_attr_ex attr{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                               RDMA_MC_JOIN_FLAG_FULLMEMBER, address};
  return rdma_join_multicast_ex(id, &attr, context);
}

// One that joined only to send has nothing to undo.
RDMAPMD_EXPORT int rdma_leave_multicast(rdma_cm_id* handle, sockaddr* address) {
  return control(handle, [=](Id& id) {
    const auto group = group_at(address);
    if (!group) return -EADDRNOTAVAIL;
    const auto membership = find_group(id, *group);
    if (membership == id.multicast_groups.end()) return 0;
    if (id.qp != nullptr) rdmapmd_detach_mcast(rdmapmd::verbs::Qp::of(id.qp).native, &*group);
    id.multicast_groups.erase(membership);
    return 0;
  });
}
