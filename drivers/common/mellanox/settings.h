#pragma once

#include "cm/agent.h"
#include "rdmadev/devargs.h"

namespace rdmapmd::mellanox {

// The devargs that all families take. The manual's page on each driver describes them.
struct Settings {
  Result<> read_common(Devargs& devargs) {
    RDMAPMD_TRY(devargs.take_number("groups", 1, 1 << (32 - cm::IdTable::kSlotShift), groups));
    RDMAPMD_TRY(devargs.take_number("qps", 256, 1 << 19, queues));
    return devargs.take_number("wait", 0, 3600, wait);
  }

  uint32_t groups = 0;  // 0 means 8, or as many as the card has EQs for
  uint32_t queues = 16384;
  uint32_t wait = 20;  // seconds: twice opensm's interval between sweeps
};

}  // namespace rdmapmd::mellanox
