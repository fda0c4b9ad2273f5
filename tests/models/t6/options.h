// What kind of card a model is, and what its firmware gives the function.
#pragma once

#include "models/function.h"
#include "wire/address.h"

namespace rdmapmd::model::t6 {

struct Options {
  wire::Mac mac;
  // Another function has brought the card up, in a way of its own.
  bool initialised = false;
  bool has_configuration_in_flash = true;
  // Only the first 32 of a page have segments of their own.
  unsigned log_queues_per_page = 3;
};

struct Range {
  uint32_t first, last;

  [[nodiscard]] constexpr bool has(uint64_t number) const { return number >= first && number <= last; }
};

inline constexpr unsigned kFunction = 4, kVectors = 32, kInterface = 0x4c1, kSourceMacIndex = 0x23;
inline constexpr uint32_t kFirmwareVersion = 0x01170300, kMostReads = 32;
// Fragmentation, the kind of match, the protocol, the VLAN, the port and FCoE.
inline constexpr uint32_t kFilterMode = 0x32b;

inline constexpr Range kIngressQueues{64, 319}, kEgressQueues{128, 639}, kRdmaQueues{1024, 5119},
    kSrqs{0, 255};
inline constexpr Range kConnections{0, 4095}, kServers{4096, 4223}, kRoutes{0, 255};
// In the card's memory.
inline constexpr Range kKeyTable{0x100000, 0x13ffff}, kPageLists{0x200000, 0x5fffff},
    kReceiveTable{0x800000, 0x17fffff};

// A command fails with this errno, where the driver could not have known better.
struct Setback {
  uint8_t status;
};

template <class... Args>
void require(bool condition, fmt::format_string<Args...> otherwise, Args&&... args) {
  if (!condition) throw Violation(otherwise, std::forward<Args>(args)...);
}

template <class Map>
auto& look_up(Map& map, uint32_t number, std::string_view what) {
  const auto found = map.find(number);
  require(found != map.end(), "there is no {} {}", what, number);
  return found->second;
}

template <class Map>
uint32_t vacancy_in(const Map& map, Range range) {
  for (uint32_t number = range.first; number <= range.last; ++number)
    if (!map.contains(number)) return number;
  throw Setback{ENOMEM};
}

inline void append(Bytes& bytes, std::span<const uint8_t> more) {
  bytes.insert(bytes.end(), more.begin(), more.end());
}

}  // namespace rdmapmd::model::t6
