#include "common/roce_port.h"

#include "wire/frame.h"

namespace rdmapmd {
namespace {

RoceSettings with_ipv6(RoceSettings settings, const wire::Mac& mac) {
  if (!settings.has_ipv6()) settings.subnets.push_back(Subnet::link_local(mac));
  return settings;
}

ibv_mtu largest_path_mtu(uint32_t ip_mtu) {
  const auto fitting = std::bit_width(ip_mtu - wire::max_ip_overhead(true)) - 8;
  return static_cast<ibv_mtu>(std::min<int>(static_cast<int>(fitting), IBV_MTU_4096));
}

}  // namespace

RocePort::RocePort(uint8_t port_number, const wire::Mac& own_mac, RoceSettings chosen)
    : CardPort(port_number, false),
      mac(own_mac),
      settings(with_ipv6(std::move(chosen), mac)),
      path_mtu_(largest_path_mtu(settings.mtu)) {}

ibv_port_attr RocePort::common_attributes(bool up, uint8_t log_max_msg) const {
  ibv_port_attr port = ethernet_port(up);
  port.max_mtu = IBV_MTU_4096;
  port.active_mtu = path_mtu_;
  port.max_msg_sz = 1U << log_max_msg;
  return port;
}

std::vector<ibv_event_type> RocePort::poll_changes() {
  const bool up = query().state == IBV_PORT_ACTIVE;
  if (std::exchange(was_up_, up) == up) return {};
  return {up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR};
}

Result<ibv_gid_entry> RocePort::gid(uint32_t index) const {
  return gid_entry(settings.gids(), index, is_roce_v2() ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);
}

Result<> RocePort::check_path(const ibv_qp_attr& attributes) const {
  RDMAPMD_TRY(check_path_mtu(attributes.path_mtu, path_mtu_));
  RDMAPMD_TRY(check(attributes.ah_attr));
  if (wire::Address::of(attributes.ah_attr.grh.dgid).is_multicast())
    return fail(EINVAL, "only a UD QP can send to a multicast address");
  return {};
}

Result<wire::Address> RocePort::mgid_of(const wire::Address& gid) const {
  if (!gid.is_multicast()) return fail(EINVAL, "{} is not a multicast address", to_text(gid));
  return wire_gid(gid);
}

wire::Address RocePort::wire_gid(wire::Address gid) const {
  if (!is_roce_v2() && gid.is_ipv4() && gid.is_multicast()) view<Be16>(gid.bytes.data()) = 0xff0e;
  return gid;
}

}  // namespace rdmapmd
