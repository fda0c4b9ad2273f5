// Mailbox layouts that both families share. Only the fields that the drivers use have names.
#pragma once

#include "common/mellanox/descriptors.h"
#include "wire/address.h"

namespace rdmapmd::mellanox {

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

}  // namespace rdmapmd::mellanox
