#pragma once

#include "rdmadev/log.h"

namespace rdmapmd::mellanox {

inline const Log kLog("rdmapmd.mellanox");

}  // namespace rdmapmd::mellanox
