#pragma once

#include "pci/device.h"

namespace rdmapmd::pci {

// Each device gets a container, and so an address space, of its own.
Bus& vfio_bus();

}  // namespace rdmapmd::pci
