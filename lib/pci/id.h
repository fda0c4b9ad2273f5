// The PCI ids that a driver claims.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string>

namespace rdmapmd::pci {

// The address and ids of a PCI function.
struct Identity {
  std::string address;  // in full, as in 0000:03:00.0
  uint32_t vendor, device;
};

// A row of a driver's id table.
struct Id {
  [[nodiscard]] bool is_supported() const { return limitation.empty(); }
  [[nodiscard]] std::string refusal() const {
    return fmt::format("the {} is not supported: {}", name, limitation);
  }

  uint32_t vendor, device;
  std::string_view name;
  // Empty for a supported card. Otherwise the row is for a related card, and this tells the user why the
  // driver cannot run it.
  std::string_view limitation{};
  uint32_t device_mask = 0xffff;
};

// Null if the table has no row for the function.
inline const Id* match(std::span<const Id> table, const Identity& function) {
  for (const Id& id : table)
    if (id.vendor == function.vendor && id.device == (function.device & id.device_mask)) return &id;
  return nullptr;
}

}  // namespace rdmapmd::pci
