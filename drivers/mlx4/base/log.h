#pragma once

#include "rdmadev/log.h"

namespace rdmapmd::mlx4 {

inline const Log kLog("rdmapmd.mlx4");

}  // namespace rdmapmd::mlx4
