// The list of native card drivers.
#pragma once

#include <algorithm>

#include "cxgb4/probe.h"
#include "mlx4/probe.h"
#include "mthca/probe.h"

namespace rdmapmd {

struct CardDriver {
  std::span<const pci::Id> ids;
  Made<Device> (*probe)(std::unique_ptr<pci::Device> card, Devargs& devargs);
};

inline constexpr std::array kCardDrivers{
    CardDriver{cxgb4::kPciIds, cxgb4::probe},
    CardDriver{mlx4::kPciIds, mlx4::probe},
    CardDriver{mthca::kPciIds, mthca::probe},
};

// Null if no driver knows the card. It uses only the id tables, so a tool needs no driver's code to call it.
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
