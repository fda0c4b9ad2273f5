// Mailbox layouts that both families share. Only the fields that the drivers use have names.
#pragma once

#include <bit>

#include "wire/address.h"

namespace rdmapmd::mellanox {

// Bytes of a hardware layout that are reserved, or that the drivers do not use.
template <size_t kSize>
using Reserved = std::array<uint8_t, kSize>;

// An entry of the memory protection table (MPT), as SW2HW_MPT takes it (struct mlx4_mpt_entry).
struct MptEntry {
  static constexpr uint32_t kSwOwns = 0xfU << 28, kFree = 3 << 28, kMio = 1 << 17;
  static constexpr uint32_t kBindEnable = 1 << 15, kAtomic = 1 << 14, kRemoteWrite = 1 << 13,
                            kRemoteRead = 1 << 12;
  static constexpr uint32_t kLocalWrite = 1 << 11, kLocalRead = 1 << 10, kPhysical = 1 << 9, kRegion = 1 << 8;
  static constexpr uint32_t kBoundQp = 1 << 7;            // in `qpn`
  static constexpr uint32_t kEnableInvalidate = 3 << 24;  // in `pd`

  Be32 flags;
  Be32 qpn;  // on InfiniHost, log2 of the page size minus 12
  Be32 key, pd;
  Be64 start, length;
  Reserved<12> reserved;
  Be64 mtt_addr;
  Be32 mtt_size, entity_size;  // the second is log2 of the page size, on ConnectX
};
static_assert(offsetof(MptEntry, entity_size) == 0x38);

// BigEndian has no |= operator.
inline void set_bits(Be32& field, uint32_t bits) { field = field | bits; }
inline uint8_t log2_of(uint64_t power_of_two) { return static_cast<uint8_t>(std::countr_zero(power_of_two)); }

}  // namespace rdmapmd::mellanox
