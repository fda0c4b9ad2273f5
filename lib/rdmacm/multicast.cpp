// Multicast joins. On RoCEv2 a group's MGID is its IP address, as in Linux's cma_iboe_set_mgid, and there is
// no SA to ask for the join.
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

std::optional<ibv_gid> mgid_of(const sockaddr* address) {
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

// Returns the index of the port's first GID with the group's IP version, or 0 if there is none.
uint8_t sgid_index_for(const Id& id, const ibv_gid& group) {
  ibv_gid_entry own{};
  for (uint8_t index = 0; api.query_gid(id.cm_device->adapter().device, id.port_num, index, &own) == 0;
       ++index)
    if (IN6_IS_ADDR_V4MAPPED(&own.gid) == IN6_IS_ADDR_V4MAPPED(&group)) return index;
  return 0;
}

}  // namespace

// The QP is attached only when the event is read, as in librdmacm's ucma_process_join, since it may have been
// created after rdma_join_multicast.
bool rdmapmd::rdmacm::process_join(Event& event) {
  Id& id = Id::of(event.id);
  const std::scoped_lock lock(id.memberships_mutex);
  event.membership->unacked.count_reported();
  if (std::ranges::count(id.memberships, event.membership) == 0) return false;
  if (id.qp != nullptr && event.membership->full_member)
    event.status = -ibv_attach_mcast(id.qp, &event.membership->gid, 0);
  if (event.status != 0) event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
  return true;
}

RDMAPMD_EXPORT int rdma_join_multicast_ex(rdma_cm_id* handle, rdma_cm_join_mc_attr_ex* attr, void* context) {
  if (!is_registered(handle) || attr == nullptr) return to_cm_result(EINVAL);
  if (attr->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED) return to_cm_result(ENOTSUP);
  if (attr->comp_mask != (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
      attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
    return to_cm_result(EINVAL);
  std::unique_lock lock(Id::of(handle).memberships_mutex);
  const int result = control(handle, [=](Id& id) {
    const auto group = mgid_of(attr->addr);
    if (!group || id.verbs == nullptr || id.qp_type != IBV_QPT_UD) return -EINVAL;
    EventSlot joined = make_event({.id = &id, .event = RDMA_CM_EVENT_MULTICAST_JOIN});
    joined->event->param.ud = {.private_data = context,
                               .ah_attr = {.grh = {.dgid = *group,
                                                   .sgid_index = sgid_index_for(id, *group),
                                                   .hop_limit = 64,
                                                   .traffic_class = id.traffic_class},
                                           .is_global = 1,
                                           .port_num = id.port_num},
                               .qp_num = 0xffffff,
                               .qkey = RDMA_UDP_QKEY};
    joined->event->membership = id.memberships.emplace_back(
        std::make_shared<Membership>(*group, attr->join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER));
    id.queue_event(std::move(joined));
    return 0;
  });
  lock.unlock();
  return result == 0 ? Id::of(handle).complete() : -1;
}

RDMAPMD_EXPORT int rdma_join_multicast(rdma_cm_id* id, sockaddr* address, void* context) {
  rdma_cm_join_mc_attr_ex attr{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                               RDMA_MC_JOIN_FLAG_FULLMEMBER, address};
  return rdma_join_multicast_ex(id, &attr, context);
}

// A join whose event has not been read is cancelled. Otherwise the call waits until that event is
// acknowledged.
RDMAPMD_EXPORT int rdma_leave_multicast(rdma_cm_id* handle, sockaddr* address) {
  if (!is_registered(handle) || address == nullptr) return to_cm_result(EINVAL);
  const rdmapmd::NoCancellation no_cancel;
  Id& id = Id::of(handle);
  const auto group = mgid_of(address);
  std::unique_lock lock(id.memberships_mutex);
  const auto found = std::ranges::find_if(id.memberships, [&group](const auto& each) {
    return group && std::ranges::equal(each->gid.raw, group->raw);
  });
  if (found == id.memberships.end()) return to_cm_result(EADDRNOTAVAIL);
  const auto cancel_join = [&found](Id& self) {
    self.migrate_to(self.event_channel(), found->get());
    return 0;
  };
  if (control(handle, cancel_join) != 0) return -1;
  const std::shared_ptr<Membership> membership = std::move(*found);
  id.memberships.erase(found);
  if (id.qp != nullptr && membership->full_member) ibv_detach_mcast(id.qp, &membership->gid, 0);
  lock.unlock();
  if (id.event != nullptr && static_cast<Event*>(id.event)->membership == membership) id.ack_last_event();
  membership->unacked.wait_until_acked();
  return 0;
}
