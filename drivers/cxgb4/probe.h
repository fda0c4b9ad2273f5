// The cards of this driver, and its entry point.
#pragma once

#include <array>

#include "pci/device.h"
#include "rdmadev/devargs.h"
#include "rdmadev/driver.h"

namespace rdmapmd::cxgb4 {

inline constexpr uint32_t kVendor = 0x1425;

inline constexpr std::array kPciIds{
    // In a device ID, the first hex digit is the chip's generation and the second is the PF. PF 4 has the
    // offload engines.
    pci::Id{.vendor = kVendor, .device = 0x6400, .name = "Terminator 6", .device_mask = 0xff00},
};

// Opens one port of a card.
Made<rdmapmd::Device> probe(std::unique_ptr<pci::Device> card, Devargs& devargs);

}  // namespace rdmapmd::cxgb4
