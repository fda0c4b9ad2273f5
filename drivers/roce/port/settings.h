#pragma once

#include <optional>
#include <vector>

#include "rdmadev/devargs.h"
#include "wire/icrc.h"
#include "wire/network.h"

namespace rdmapmd::roce {

// One of the adapter's addresses, and the way from it to others.
struct Subnet {
  wire::Address address;
  uint32_t prefix;  // of 128 bits
  std::optional<wire::Address> gateway;

  [[nodiscard]] bool contains(const wire::Address& other) const;
};

// The devargs of the software adapter on a port.
struct Settings {
  uint16_t port = 0;
  std::vector<Subnet> subnets;  // by GID index
  uint32_t vlan = 0;            // 0 for none
  uint32_t mtu = 0;             // 0 keeps the port's
  uint32_t groups = 1;
  uint32_t descriptors = 1024;
  const wire::IcrcKernel* icrc = nullptr;

  static Result<Settings> parse(Devargs& devargs);

  // The one of the same version of IP, or null.
  [[nodiscard]] const Subnet* subnet_for(const wire::Address& address) const;
  [[nodiscard]] bool has_ipv6() const { return !subnets.back().address.is_ipv4(); }
};

}  // namespace rdmapmd::roce
