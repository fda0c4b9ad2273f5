#pragma once

#include "pci/device.h"

namespace rdmapmd::pci {

// The bus of real devices. Each device gets a VFIO container, and so an IOVA space, of its own.
Bus& vfio_bus();

}  // namespace rdmapmd::pci
