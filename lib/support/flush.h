// Verbs' numbers for the FLUSH operation, which the verbs.h of rdma-core 44 lacks.
#pragma once

#include <infiniband/verbs.h>

namespace rdmapmd {

inline constexpr auto kWrFlush = static_cast<ibv_wr_opcode>(14);
inline constexpr auto kWcFlush = static_cast<ibv_wc_opcode>(8);

// The access flags that a FLUSH needs. IBV_ACCESS_FLUSH_GLOBAL and IBV_ACCESS_FLUSH_PERSISTENT are the bits
// of the placement types, shifted.
inline constexpr unsigned kFlushAccessShift = 8;
constexpr unsigned flush_access(unsigned placement_types) { return placement_types << kFlushAccessShift; }

// The operands of a FLUSH. An ibv_send_wr has no member for them, so rdmapmd_wr_flush() uses an atomic's.
struct FlushOperands {
  explicit FlushOperands(const ibv_send_wr& wr)
      : address(wr.wr.atomic.remote_addr),
        length(wr.wr.atomic.compare_add),
        rkey(wr.wr.atomic.rkey),
        placement_types(static_cast<uint8_t>(wr.wr.atomic.swap)),
        selectivity(static_cast<uint8_t>(wr.wr.atomic.swap >> 8)) {}

  uint64_t address, length;
  uint32_t rkey;
  uint8_t placement_types, selectivity;
};

}  // namespace rdmapmd
