#include "roce/port/mtu.h"

#include "roce/interface.h"
#include "roce/log.h"
#include "wire/frame.h"

namespace rdmapmd::roce {
namespace {

uint32_t needed_for(ibv_mtu path, const Settings& settings) {
  return bytes_of(path) + wire::max_ip_overhead(settings.has_ipv6());
}

Result<ibv_mtu> path_mtu_within(uint32_t mtu, const Ethdev& ethdev, const Settings& settings) {
  if (settings.zero_copy != 0 && mtu < needed_for(IBV_MTU_2048, settings))
    return fail(EINVAL, "zero_copy needs an MTU of {} or more: smaller payloads are faster to copy",
                needed_for(IBV_MTU_2048, settings));
  for (const ibv_mtu path : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024, IBV_MTU_512, IBV_MTU_256})
    if (needed_for(path, settings) <= mtu) return path;
  return fail(EINVAL, "port {} has an MTU of {}: RoCE needs {}", ethdev.id, mtu,
              needed_for(IBV_MTU_256, settings));
}

// Some PMDs state only their largest frame. ethdev then takes off the Ethernet header and the FCS.
uint32_t largest_mtu(const rte_eth_dev_info& info) {
  if (info.max_mtu != UINT16_MAX) return std::min<uint32_t>(info.max_mtu, info.max_rx_pktlen);
  return std::min<uint32_t>(UINT16_MAX, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
}

// Ports such as mlx5's and af_packet's go through an interface of the kernel, whose MTU ethdev does not know.
std::optional<uint32_t> interface_mtu(const rte_eth_dev_info& info) {
  std::array<char, IF_NAMESIZE> name{};
  if (if_indextoname(info.if_index, name.data()) == nullptr) return std::nullopt;
  return query_interface(name.data(), SIOCGIFMTU).ifr_mtu;
}

Result<uint32_t> current_mtu(const Ethdev& ethdev, const rte_eth_dev_info& info) {
  uint16_t mtu = 0;
  RDMAPMD_TRY(ethdev.check(ethdev.call(rte_eth_dev_get_mtu, &mtu), "read the MTU of"));
  return std::min<uint32_t>(mtu, interface_mtu(info).value_or(mtu));
}

}  // namespace

Result<Mtu> Mtu::choose(const Ethdev& ethdev, const rte_eth_dev_info& info, const Settings& settings) {
  const auto current = current_mtu(ethdev, info);
  RDMAPMD_TRY(current);
  const uint32_t largest = largest_mtu(info);
  const uint32_t wanted = settings.mtu != 0 ? settings.mtu : std::min(*current, largest);
  const auto path = path_mtu_within(wanted, ethdev, settings);
  RDMAPMD_TRY(path);
  if (settings.app_owned && needed_for(*path, settings) > *current)
    return fail(EINVAL, "mtu={} is more than the application has set on port {}: {}", wanted, ethdev.id,
                *current);
  if (needed_for(*path, settings) > largest)
    return fail(EINVAL, "mtu={} is more than port {} takes: {}", wanted, ethdev.id, largest);
  // A port MTU above what the path MTU needs would only require larger mbufs. A VLAN tag is included, because
  // not every PMD leaves room for one.
  const uint32_t useful = bytes_of(*path) + wire::max_ip_overhead(true) + RTE_VLAN_HLEN;
  return Mtu{static_cast<uint16_t>(std::min({wanted, largest, std::max<uint32_t>(useful, RTE_ETHER_MTU)})),
             *path};
}

// ena, gve, netvsc and others ignore rxmode.mtu. The MTU of a kernel's interface is never lowered, because
// the host's own traffic uses it too.
Result<> Mtu::program(const Ethdev& ethdev, const rte_eth_dev_info& info, const Settings& settings) {
  if (settings.mtu == 0 || interface_mtu(info) >= needed_for(path, settings)) return {};
  if (const int status = ethdev.call(rte_eth_dev_set_mtu, port); status != -ENOTSUP)
    RDMAPMD_TRY(ethdev.check(status, fmt::format("set an MTU of {} on", port)));
  const auto current = current_mtu(ethdev, info);
  RDMAPMD_TRY(current);
  if (*current >= needed_for(path, settings)) return {};
  kLog(RTE_LOG_WARNING, "port {} keeps an MTU of {} in spite of mtu={}", ethdev.id, *current, settings.mtu);
  port = static_cast<uint16_t>(*current);
  return path_mtu_within(port, ethdev, settings).map([this](ibv_mtu smaller) { path = smaller; });
}

}  // namespace rdmapmd::roce
