#pragma once

#include <optional>
#include <vector>

#include "cm/agent.h"
#include "rdmadev/devargs.h"
#include "wire/address.h"

namespace rdmapmd {

// One of the adapter's addresses, and the way from it to others.
struct Subnet {
  wire::Address address;
  uint32_t prefix;  // of 128 bits
  std::optional<wire::Address> gateway;

  // Of a card that is given no address.
  static Subnet link_local(const wire::Mac& mac);
  [[nodiscard]] bool contains(const wire::Address& other) const;
};

// Where an adapter on Ethernet is, by its devargs.
struct Addressing {
  std::vector<Subnet> subnets;  // by GID index
  uint32_t vlan = 0;            // 0 for none

  Result<> read_addresses(Devargs& devargs);

  // The one of the same version of IP, or null.
  [[nodiscard]] const Subnet* subnet_for(const wire::Address& address) const;
  [[nodiscard]] std::vector<wire::Address> gids() const;
  [[nodiscard]] bool has_ipv6() const { return !subnets.empty() && !subnets.back().address.is_ipv4(); }
  [[nodiscard]] wire::LocalAddresses local_addresses(const wire::Mac& mac) const;
  [[nodiscard]] bool owns(const wire::Address& ip) const;
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const;
  // For an address that has a path.
  [[nodiscard]] wire::Address next_hop(const wire::Address& ip) const;
  // Whether a QP or a handle can have this address.
  [[nodiscard]] Result<> check(const ibv_ah_attr& attributes) const;
};

// What every adapter on Ethernet says of its port, which has a GID for each version of IP.
ibv_port_attr ethernet_port(bool up);
Result<ibv_gid_entry> gid_entry(std::span<const wire::Address> gids, uint32_t index, ibv_gid_type type);

Result<> check_path_mtu(ibv_mtu wanted, ibv_mtu most);

std::string to_text(const wire::Address& address);
// The EUI-64 of a MAC address.
__be64 guid_of(const wire::Mac& mac);

}  // namespace rdmapmd
