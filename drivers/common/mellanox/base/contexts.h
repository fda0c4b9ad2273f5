// What firmware commands take and give. Only the fields that are used have names.
#pragma once

#include <bit>

#include "wire/address.h"

namespace rdmapmd::mellanox {

template <size_t kSize>
using Unused = std::array<uint8_t, kSize>;

struct KeyContext {
  static constexpr uint32_t kOwnedByDriver = 0xfU << 28, kFree = 3 << 28, kMemoryIo = 1 << 17;
  static constexpr uint32_t kBind = 1 << 15, kAtomic = 1 << 14, kRemoteWrite = 1 << 13, kRemoteRead = 1 << 12;
  static constexpr uint32_t kLocalWrite = 1 << 11, kLocalRead = 1 << 10, kPhysical = 1 << 9, kRegion = 1 << 8;
  static constexpr uint32_t kBoundToQp = 1 << 7;      // in `qp`
  static constexpr uint32_t kInvalidation = 3 << 24;  // in `pd`

  Be32 flags;
  Be32 qp;  // InfiniHost has the size of a page here, as 4 KiB times a power of two
  Be32 key, pd;
  Be64 start, length;
  Unused<12> unused;
  Be64 mtt;
  Be32 mtt_entries, page_shift;
};
static_assert(offsetof(KeyContext, page_shift) == 0x38);

// For a field of a struct, since BigEndian has no operators.
inline void set_bits(Be32& field, uint32_t bits) { field = field | bits; }
inline uint8_t log2_of(uint64_t power_of_two) { return static_cast<uint8_t>(std::countr_zero(power_of_two)); }

}  // namespace rdmapmd::mellanox
