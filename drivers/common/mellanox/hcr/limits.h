#pragma once

#include "common/mellanox/device.h"
#include "common/mellanox/hcr/adapter.h"

namespace rdmapmd::mellanox {

// The limits that a device of mlx4 or mthca reports.
Device::Description describe(HcrAdapter& adapter);

}  // namespace rdmapmd::mellanox
