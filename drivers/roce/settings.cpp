#include "roce/settings.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <ranges>

#include "rdmapmd_config.h"
#include "wire/frame.h"

namespace rdmapmd::roce {
namespace {

std::optional<wire::Ipv4Address> parse_address(const std::string& text) {
  in_addr address{};
  if (inet_pton(AF_INET, text.c_str(), &address) != 1 || !is_unicast(ntohl(address.s_addr)))
    return std::nullopt;
  return ntohl(address.s_addr);
}

Result<> read_port(const std::optional<std::string>& text, Settings& settings) {
  if (!text) return fail(EINVAL, "roce needs port=, the number or name of a DPDK port");
  const auto number = parse_number(*text);
  if (number && *number < RTE_MAX_ETHPORTS &&
      rte_eth_dev_is_valid_port(static_cast<uint16_t>(*number)) != 0) {
    settings.port = static_cast<uint16_t>(*number);
    return {};
  }
  if (!number && rte_eth_dev_get_port_by_name(text->c_str(), &settings.port) == 0) return {};
  return fail(
      ENODEV,
      "there is no DPDK port {:?} (EAL has {}): bind a NIC to vfio-pci and give EAL -a, or give it --vdev",
      *text, rte_eth_dev_count_total());
}

Result<> read_ip(const std::optional<std::string>& text, Settings& settings) {
  if (!text) return fail(EINVAL, "roce needs ip=, such as ip=192.0.2.1/24");
  const size_t slash = text->find('/');
  const auto address = parse_address(text->substr(0, slash));
  const auto prefix = slash == std::string::npos ? std::nullopt : parse_number(text->substr(slash + 1));
  if (!address || !prefix || *prefix > 32)
    return fail(EINVAL, "devarg ip is {:?}: give a unicast IPv4 address and a prefix, such as 192.0.2.1/24",
                *text);
  settings.ip = *address;
  settings.netmask = static_cast<uint32_t>(~uint64_t{0} << (32 - *prefix));
  return {};
}

Result<> read_gateway(const std::optional<std::string>& text, Settings& settings) {
  if (!text) return {};
  settings.gateway = parse_address(*text);
  if (!settings.gateway || !settings.on_link(*settings.gateway) || settings.gateway == settings.ip)
    return fail(EINVAL, "devarg gateway is {:?}: give another address in the subnet of ip", *text);
  return {};
}

Result<> read_icrc(const std::optional<std::string>& text, Settings& settings) {
  const auto kernels = wire::icrc_kernels();
  const auto kernel = text ? std::ranges::find(kernels, *text, &wire::IcrcKernel::name) : kernels.begin();
  if (kernel == kernels.end())
    return fail(EINVAL, "devarg icrc is {:?}: this CPU has {}", text.value_or(""),
                fmt::join(kernels | std::views::transform(&wire::IcrcKernel::name), ", "));
  settings.icrc = &*kernel;
  return {};
}

}  // namespace

Result<Settings> Settings::parse(Devargs& devargs) {
  Settings settings;
  const auto port = devargs.take("port");
  const auto ip = devargs.take("ip");
  const auto gateway = devargs.take("gateway");
  const auto icrc = devargs.take("icrc");
  RDMAPMD_TRY(devargs.take_number("mtu", 256 + wire::kMaxIpOverhead, UINT16_MAX, settings.mtu));
  RDMAPMD_TRY(devargs.take_number("groups", 1, config::kMaxGroups, settings.groups));
  RDMAPMD_TRY(devargs.take_number("descriptors", 2 * config::kBurst, 1U << 15, settings.descriptors));
  RDMAPMD_TRY(devargs.refuse_unknown());
  RDMAPMD_TRY(read_ip(ip, settings));
  RDMAPMD_TRY(read_gateway(gateway, settings));
  RDMAPMD_TRY(read_icrc(icrc, settings));
  RDMAPMD_TRY(read_port(port, settings));
  return settings;
}

bool is_unicast(wire::Ipv4Address address) { return address != INADDR_ANY && address < INADDR_UNSPEC_GROUP; }

std::string to_text(wire::Ipv4Address address) {
  return fmt::format("{}", fmt::join(std::bit_cast<std::array<uint8_t, 4>>(Be32(address)), "."));
}

}  // namespace rdmapmd::roce
