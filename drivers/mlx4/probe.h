// The cards of this driver, and its entry point.
#pragma once

#include <array>

#include "pci/device.h"
#include "rdmadev/devargs.h"
#include "rdmadev/driver.h"

namespace rdmapmd::mlx4 {

inline constexpr uint32_t kVendor = 0x15b3;

inline constexpr std::array kPciIds{
    pci::Id{kVendor, 0x1003, "ConnectX-3"},
    pci::Id{kVendor, 0x1007, "ConnectX-3 Pro"},
};

// Opens one port of a card.
Made<rdmapmd::Device> probe(std::unique_ptr<pci::Device> card, Devargs& devargs);

}  // namespace rdmapmd::mlx4
