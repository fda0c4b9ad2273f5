#pragma once

#include "pci/device.h"
#include "rdmadev/devargs.h"
#include "rdmadev/driver.h"

namespace rdmapmd::mlx4 {

// One port of a ConnectX-3 or ConnectX-3 Pro.
Made<rdmapmd::Device> open(std::unique_ptr<pci::Device> card, Devargs& devargs);

}  // namespace rdmapmd::mlx4
