#include "roce/port/settings.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <ranges>

#include "rdmapmd_config.h"
#include "wire/frame.h"

namespace rdmapmd::roce {
namespace {

struct Version {
  int family;
  uint32_t bits;
  const char* address_key;
  const char* gateway_key;
  const char* example;
};

constexpr std::array<Version, 2> kVersions{
    {{AF_INET, 32, "ip", "gateway", "192.0.2.1/24"}, {AF_INET6, 128, "ip6", "gateway6", "2001:db8::1/64"}}};

std::optional<wire::Address> parse_address(const Version& version, const std::string& text) {
  auto address = wire::Address::of(0);
  const bool valid = inet_pton(version.family, text.c_str(), &address.bytes[(128 - version.bits) / 8]) == 1;
  return valid && address.is_unicast() && address.is_ipv4() == (version.family == AF_INET)
             ? std::optional(address)
             : std::nullopt;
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

Result<> read_subnet(const Version& version, Devargs& devargs, Settings& settings) {
  const auto text = devargs.take(version.address_key);
  const auto gateway = devargs.take(version.gateway_key);
  if (!text && gateway) return fail(EINVAL, "devarg {} needs {}=", version.gateway_key, version.address_key);
  if (!text) return {};
  const size_t slash = text->find('/');
  const auto address = parse_address(version, text->substr(0, slash));
  const auto prefix = slash == std::string::npos ? std::nullopt : parse_number(text->substr(slash + 1));
  if (!address || !prefix || *prefix > version.bits)
    return fail(EINVAL, "devarg {} is {:?}: give a unicast address and a prefix, such as {}",
                version.address_key, *text, version.example);
  Subnet& subnet = settings.subnets.emplace_back(Subnet{*address, *prefix + 128 - version.bits});
  if (!gateway) return {};
  subnet.gateway = parse_address(version, *gateway);
  if (!subnet.gateway || !subnet.contains(*subnet.gateway) || subnet.gateway == subnet.address)
    return fail(EINVAL, "devarg {} is {:?}: give another address in the subnet of {}", version.gateway_key,
                *gateway, version.address_key);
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
  const auto icrc = devargs.take("icrc");
  for (const Version& version : kVersions) RDMAPMD_TRY(read_subnet(version, devargs, settings));
  RDMAPMD_TRY(devargs.take_number("vlan", 1, 4094, settings.vlan));
  RDMAPMD_TRY(devargs.take_number("mtu", 256 + wire::max_ip_overhead(true), UINT16_MAX, settings.mtu));
  RDMAPMD_TRY(devargs.take_number("groups", 1, config::kMaxGroups, settings.groups));
  RDMAPMD_TRY(devargs.take_number("descriptors", 2 * config::kBurst, 1U << 15, settings.descriptors));
  RDMAPMD_TRY(devargs.refuse_unknown());
  if (settings.subnets.empty()) return fail(EINVAL, "roce needs ip= or ip6=, such as ip=192.0.2.1/24");
  RDMAPMD_TRY(read_icrc(icrc, settings));
  RDMAPMD_TRY(read_port(port, settings));
  return settings;
}

const Subnet* Settings::subnet_for(const wire::Address& address) const {
  const auto found = std::ranges::find(subnets, address.is_ipv4(),
                                       [](const Subnet& subnet) { return subnet.address.is_ipv4(); });
  return found == subnets.end() ? nullptr : &*found;
}

// A link-local address, which a router usually has, is always near.
bool Subnet::contains(const wire::Address& other) const {
  const auto number = [](const wire::Address& of) {
    return __uint128_t{view<Be64>(&of.bytes[0])} << 64 | view<Be64>(&of.bytes[8]);
  };
  const bool link_local = other.bytes[0] == 0xfe && (other.bytes[1] & 0xc0) == 0x80;
  return link_local || prefix == 0 || (number(other) ^ number(address)) >> (128 - prefix) == 0;
}

}  // namespace rdmapmd::roce
