// The cards of this driver, and its entry point.
#pragma once

#include <array>

#include "pci/device.h"
#include "rdmadev/devargs.h"
#include "rdmadev/driver.h"

namespace rdmapmd::mlx5 {

inline constexpr uint32_t kVendor = 0x15b3;

// From Linux's mlx5_core_pci_table. A PF's id is odd, and a VF's even.
inline constexpr std::array kPciIds{
    pci::Id{kVendor, 0x1013, "ConnectX-4"},    pci::Id{kVendor, 0x1014, "ConnectX-4 VF"},
    pci::Id{kVendor, 0x1015, "ConnectX-4 Lx"}, pci::Id{kVendor, 0x1016, "ConnectX-4 Lx VF"},
    pci::Id{kVendor, 0x1017, "ConnectX-5"},    pci::Id{kVendor, 0x1018, "ConnectX-5 VF"},
    pci::Id{kVendor, 0x1019, "ConnectX-5 Ex"}, pci::Id{kVendor, 0x101a, "ConnectX-5 Ex VF"},
    pci::Id{kVendor, 0x101b, "ConnectX-6"},    pci::Id{kVendor, 0x101c, "ConnectX-6 VF"},
    pci::Id{kVendor, 0x101d, "ConnectX-6 Dx"}, pci::Id{kVendor, 0x101e, "ConnectX-6 Dx, 6 Lx or 7 VF"},
    pci::Id{kVendor, 0x101f, "ConnectX-6 Lx"}, pci::Id{kVendor, 0x1021, "ConnectX-7"},
};

// Opens a PF or a VF whose port is Ethernet.
Made<rdmapmd::Device> probe(std::unique_ptr<pci::Device> card, Devargs& devargs);

}  // namespace rdmapmd::mlx5
