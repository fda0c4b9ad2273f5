// The cards that are known by their PCI ids.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace rdmapmd::pci {

inline constexpr uint32_t kMellanox = 0x15b3, kChelsio = 0x1425;

struct Card {
  std::string_view name;
  std::string_view driver;  // empty for a relative of one that has a driver, which `refusal` explains
  std::string_view refusal;
};

inline std::optional<Card> card_of(uint32_t vendor, uint32_t part) {
  // The second digit is the function, and the fourth has the offload engines.
  if (vendor == kChelsio && part >> 8 == 0x64) return Card{"Terminator 6", "cxgb4"};
  if (vendor != kMellanox) return std::nullopt;
  switch (part) {
    case 0x1003: return Card{"ConnectX-3", "mlx4"};
    case 0x1007: return Card{"ConnectX-3 Pro", "mlx4"};
    case 0x5e8c:
    case 0x6274: return Card{"InfiniHost III Lx", "mthca"};
    case 0x6282: return Card{"InfiniHost III Ex", "mthca"};
    case 0x6278:
      return Card{"InfiniHost III Ex in compatibility mode", "",
                  "it has the first InfiniHost's data path, unless it is given mem-free firmware"};
    case 0x5a44:
      return Card{"InfiniHost", "", "it keeps its tables in memory of its own, and has another data path"};
    default: return std::nullopt;
  }
}

}  // namespace rdmapmd::pci
