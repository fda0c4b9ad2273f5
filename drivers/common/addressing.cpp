#include "common/addressing.h"

#include <arpa/inet.h>

#include <algorithm>

#include "rdmadev/diagnostics.h"

namespace rdmapmd {
namespace {

// What differs between the devargs of IPv4 and IPv6.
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
  return valid && address.is_ipv4() == (version.family == AF_INET) ? std::optional(address) : std::nullopt;
}

Result<> read_subnet(const Version& version, Devargs& devargs, std::vector<Subnet>& subnets) {
  const auto text = devargs.take(version.address_key);
  const auto gateway = devargs.take(version.gateway_key);
  if (!text && gateway) return fail(EINVAL, "devarg {} needs {}=", version.gateway_key, version.address_key);
  if (!text) return {};
  const auto own = Subnet::parse(*text);
  if (!own || !own->address.is_unicast() || own->address.is_ipv4() != (version.family == AF_INET))
    return fail(EINVAL, "devarg {} is {:?}: give a unicast address and a prefix, such as {}",
                version.address_key, *text, version.example);
  Subnet& subnet = subnets.emplace_back(*own);
  if (!gateway) return {};
  subnet.gateway = parse_address(version, *gateway);
  if (!subnet.gateway || !subnet.gateway->is_unicast() || !subnet.contains(*subnet.gateway) ||
      subnet.gateway == subnet.address)
    return fail(EINVAL, "devarg {} is {:?}: give another address in the subnet of {}", version.gateway_key,
                *gateway, version.address_key);
  return {};
}

}  // namespace

Result<> Addressing::read_addresses(Devargs& devargs) {
  for (const Version& version : kVersions) RDMAPMD_TRY(read_subnet(version, devargs, subnets));
  return devargs.take_number("vlan", 1, 4094, vlan);
}

std::vector<wire::Address> Addressing::gids() const {
  std::vector<wire::Address> all(subnets.size());
  std::ranges::transform(subnets, all.begin(), &Subnet::address);
  return all;
}

wire::LocalAddresses Addressing::local_addresses(const wire::Mac& mac) const {
  const wire::Address& first = subnets.front().address;
  return {mac, first.is_ipv4() ? first.ipv4() : 0, subnets.back().address};
}

bool Addressing::owns(const wire::Address& ip) const {
  return std::ranges::count(subnets, ip, &Subnet::address) != 0;
}

Result<cm::Path> Addressing::path_to(const wire::Address& ip) const {
  if (!ip.is_unicast() && !ip.is_multicast()) return fail(EINVAL, "{} is no destination", to_text(ip));
  const Subnet* subnet = subnet_for(ip);
  const char* version = ip.is_ipv4() ? "" : "6";
  if (subnet == nullptr)
    return fail(ENETUNREACH, "to reach {}, open the device with ip{}=", to_text(ip), version);
  if (ip.is_unicast() && !subnet->contains(ip) && !subnet->gateway)
    return fail(ENETUNREACH, "{} is outside the device's subnet: open it with gateway{}=", to_text(ip),
                version);
  return cm::Path{subnet->address, ip, static_cast<uint8_t>(subnet - subnets.data()), subnet->address};
}

wire::Address Addressing::next_hop(const wire::Address& ip) const {
  const Subnet& subnet = *subnet_for(ip);
  return subnet.contains(ip) ? ip : subnet.gateway.value_or(ip);
}

Result<> Addressing::check(const ibv_ah_attr& attributes) const {
  RDMAPMD_TRY(check_grh(attributes));
  return path_to(wire::Address::of(attributes.grh.dgid)).map([](const cm::Path&) {});
}

Result<> Addressing::check_grh(const ibv_ah_attr& attributes) const {
  const ibv_global_route& grh = attributes.grh;
  if (attributes.is_global == 0)
    return fail(EINVAL, "RoCE needs a GRH: set ah_attr.is_global and ah_attr.grh.dgid");
  if (grh.sgid_index >= subnets.size())
    return fail(EINVAL, "sgid_index is {}: give less than {}", grh.sgid_index, subnets.size());
  const auto address = wire::Address::of(grh.dgid);
  if (address.is_ipv4() != subnets[grh.sgid_index].address.is_ipv4())
    return fail(EINVAL, "GID {} and the destination {} are of different versions of IP", grh.sgid_index,
                to_text(address));
  return {};
}

const Subnet* Addressing::subnet_for(const wire::Address& address) const {
  const auto found = std::ranges::find(subnets, address.is_ipv4(),
                                       [](const Subnet& subnet) { return subnet.address.is_ipv4(); });
  return found == subnets.end() ? nullptr : &*found;
}

std::optional<Subnet> Subnet::parse(const std::string& text) {
  const Version& version = kVersions[text.find(':') == std::string::npos ? 0 : 1];
  const size_t slash = text.find('/');
  const auto address = parse_address(version, text.substr(0, slash));
  const auto prefix = slash == std::string::npos ? std::nullopt : parse_number(text.substr(slash + 1));
  if (!address || !prefix || *prefix > version.bits) return std::nullopt;
  return Subnet{*address, *prefix + 128 - version.bits};
}

Subnet Subnet::link_local(const wire::Mac& mac) {
  return {wire::Address::of(ibv_gid{.global = {htobe64(uint64_t{0xfe80} << 48), guid_of(mac)}}), 64};
}

// A link-local address, which is what an IPv6 gateway usually has, is always on-link.
bool Subnet::contains(const wire::Address& other) const {
  const auto number = [](const wire::Address& of) {
    return __uint128_t{view<Be64>(&of.bytes[0])} << 64 | view<Be64>(&of.bytes[8]);
  };
  const bool link_local = other.bytes[0] == 0xfe && (other.bytes[1] & 0xc0) == 0x80;
  return link_local || prefix == 0 || (number(other) ^ number(address)) >> (128 - prefix) == 0;
}

ibv_port_attr ethernet_port(bool up) {
  constexpr uint8_t kPhysicalDisabled = 3, kPhysicalUp = 5;
  return {.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
          .max_mtu = IBV_MTU_4096,
          .gid_tbl_len = kVersions.size(),
          .port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
          .pkey_tbl_len = 1,
          .max_vl_num = 1,
          .phys_state = up ? kPhysicalUp : kPhysicalDisabled,
          .link_layer = IBV_LINK_LAYER_ETHERNET,
          .flags = IBV_QPF_GRH_REQUIRED};
}

Result<ibv_gid_entry> gid_entry(std::span<const wire::Address> gids, uint32_t index, ibv_gid_type type) {
  if (index >= kVersions.size())
    return fail(EINVAL, "the GID index is {}: give less than {}", index, kVersions.size());
  if (index >= gids.size()) return fail(ENODATA, "GID {} is empty", index);
  return ibv_gid_entry{.gid = gids[index].gid(), .gid_index = index, .port_num = 1, .gid_type = type};
}

Result<> check_path_mtu(ibv_mtu wanted, ibv_mtu most) {
  if (wanted <= most) return {};
  return fail(EINVAL,
              "path_mtu is {} bytes, and the port carries {}: lower it, or open the device with mtu=9000",
              128U << wanted, 128U << most);
}

std::string to_text(const wire::Address& address) { return address_text(address.gid()); }

__be64 guid_of(const wire::Mac& mac) {
  return std::bit_cast<__be64>(std::array<uint8_t, 8>{static_cast<uint8_t>(mac[0] ^ 2), mac[1], mac[2], 0xff,
                                                      0xfe, mac[3], mac[4], mac[5]});
}

}  // namespace rdmapmd
