// The cards of this driver, and its entry point.
#pragma once

#include <array>

#include "pci/device.h"
#include "rdmadev/devargs.h"
#include "rdmadev/driver.h"

namespace rdmapmd::mthca {

inline constexpr uint32_t kVendor = 0x15b3;

inline constexpr std::array kPciIds{
    pci::Id{kVendor, 0x5e8c, "InfiniHost III Lx"},
    pci::Id{kVendor, 0x6274, "InfiniHost III Lx"},
    pci::Id{kVendor, 0x6282, "InfiniHost III Ex"},
    pci::Id{kVendor, 0x6278, "InfiniHost III Ex in compatibility mode",
            "it has the first InfiniHost's data path, unless it is given mem-free firmware"},
    pci::Id{kVendor, 0x5a44, "InfiniHost",
            "it keeps its tables in memory of its own, and has another data path"},
};

// Opens one port of a mem-free card, which keeps its ICM in host memory.
Made<rdmapmd::Device> probe(std::unique_ptr<pci::Device> card, Devargs& devargs);

}  // namespace rdmapmd::mthca
