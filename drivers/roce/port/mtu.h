#pragma once

#include <infiniband/verbs.h>

#include "roce/port/ethdev.h"
#include "roce/port/settings.h"

namespace rdmapmd::roce {

constexpr uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }

// The MTU of a port, and the path MTU that follows from it.
struct Mtu {
  static Result<Mtu> choose(const Ethdev& ethdev, const rte_eth_dev_info& info, const Settings& settings);
  // Sets the MTU of a port that is configured but not started. If the port keeps a smaller MTU than the path
  // MTU needs, `port` and `path` are lowered.
  Result<> program(const Ethdev& ethdev, const rte_eth_dev_info& info, const Settings& settings);

  uint16_t port = 0;
  ibv_mtu path = IBV_MTU_256;
};

}  // namespace rdmapmd::roce
