// IP addresses, GIDs and routing for adapters on Ethernet.
#pragma once

#include <optional>
#include <vector>

#include "cm/agent.h"
#include "rdmadev/devargs.h"
#include "wire/address.h"

namespace rdmapmd {

// One of the adapter's IP addresses, with its prefix length and gateway.
struct Subnet {
  wire::Address address;
  uint32_t prefix;  // in bits of the 128-bit form, so an IPv4 /24 is 120
  std::optional<wire::Address> gateway;

  // Parses ADDRESS/PREFIX, of either version.
  static std::optional<Subnet> parse(const std::string& text);
  // The IPv6 link-local address that a card uses when the devargs give none.
  static Subnet link_local(const wire::Mac& mac);
  // Whether `other` is on-link.
  [[nodiscard]] bool contains(const wire::Address& other) const;
};

// An adapter's IP configuration, from the devargs ip, ip6, gateway, gateway6 and vlan.
struct Addressing {
  std::vector<Subnet> subnets;  // by GID index
  uint32_t vlan = 0;            // 0 for none

  Result<> read_addresses(Devargs& devargs);

  // The subnet of the same IP version as `address`, or null.
  [[nodiscard]] const Subnet* subnet_for(const wire::Address& address) const;
  [[nodiscard]] std::vector<wire::Address> gids() const;
  [[nodiscard]] bool has_ipv6() const { return !subnets.empty() && !subnets.back().address.is_ipv4(); }
  [[nodiscard]] wire::LocalAddresses local_addresses(const wire::Mac& mac) const;
  [[nodiscard]] bool owns(const wire::Address& ip) const;
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const;
  // Either `ip` itself or the gateway. path_to() must have succeeded for `ip`.
  [[nodiscard]] wire::Address next_hop(const wire::Address& ip) const;
  // Validates the address vector of a QP or an AH.
  [[nodiscard]] Result<> check(const ibv_ah_attr& attributes) const;
  // Like check(), but does not require a route to the destination.
  [[nodiscard]] Result<> check_grh(const ibv_ah_attr& attributes) const;
};

// The port attributes that all Ethernet adapters share. The GID table has room for one GID of each IP
// version.
ibv_port_attr ethernet_port(bool up);
Result<ibv_gid_entry> gid_entry(std::span<const wire::Address> gids, uint32_t index, ibv_gid_type type);

Result<> check_path_mtu(ibv_mtu wanted, ibv_mtu most);

std::string to_text(const wire::Address& address);
// The EUI-64 of a MAC address.
__be64 guid_of(const wire::Mac& mac);

}  // namespace rdmapmd
