// The list of native card drivers.
#pragma once

#include <algorithm>

#include "cxgb4/probe.h"
#include "mlx4/probe.h"
#include "mlx5/probe.h"
#include "mthca/probe.h"

namespace rdmapmd {

// A driver's PCI id table and its probe function, as in DPDK's rte_pci_driver.
struct CardDriver {
  std::span<const pci::Id> ids;
  Made<Device> (*probe)(std::unique_ptr<pci::Device> card, Devargs& devargs);
};

inline constexpr std::array kCardDrivers{
    CardDriver{cxgb4::kPciIds, cxgb4::probe},
    CardDriver{mlx4::kPciIds, mlx4::probe},
    CardDriver{mlx5::kPciIds, mlx5::probe},
    CardDriver{mthca::kPciIds, mthca::probe},
};

// Returns null if no driver lists the card. Only the id tables are used, so a caller need not link the
// drivers.
inline const pci::Id* find_card(const pci::Identity& function) {
  static constexpr auto kTables = [] {
    std::array<std::span<const pci::Id>, kCardDrivers.size()> tables;
    std::ranges::transform(kCardDrivers, tables.begin(), &CardDriver::ids);
    return tables;
  }();
  for (const auto table : kTables)
    if (const pci::Id* id = pci::match(table, function)) return id;
  return nullptr;
}

}  // namespace rdmapmd
