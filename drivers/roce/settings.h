#pragma once

#include <optional>
#include <string>

#include "rdmadev/devargs.h"
#include "wire/icrc.h"
#include "wire/network.h"

namespace rdmapmd::roce {

// The software adapter's devargs.
struct Settings {
  uint16_t port = 0;
  wire::Ipv4Address ip = 0;
  wire::Ipv4Address netmask = 0;
  std::optional<wire::Ipv4Address> gateway;
  uint32_t mtu = 0;  // 0 keeps the port's
  uint32_t groups = 1;
  uint32_t descriptors = 1024;
  const wire::IcrcKernel* icrc = nullptr;

  static Result<Settings> parse(Devargs& devargs);

  [[nodiscard]] bool on_link(wire::Ipv4Address address) const { return ((address ^ ip) & netmask) == 0; }
};

bool is_unicast(wire::Ipv4Address address);
std::string to_text(wire::Ipv4Address address);

}  // namespace rdmapmd::roce
