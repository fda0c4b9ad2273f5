#pragma once

#include "pci/device.h"
#include "rdmadev/devargs.h"
#include "rdmadev/driver.h"

namespace rdmapmd::mthca {

// One port of an InfiniHost III that keeps its tables in host memory.
Made<rdmapmd::Device> open(std::unique_ptr<pci::Device> card, Devargs& devargs);

}  // namespace rdmapmd::mthca
