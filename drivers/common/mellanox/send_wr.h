// Helpers for turning an ibv_send_wr into a WQE, which all families use.
#pragma once

#include "common/mellanox/work_queues.h"

namespace rdmapmd::mellanox {

constexpr uint32_t opcode_mask(std::initializer_list<ibv_wr_opcode> opcodes) {
  uint32_t all = 0;
  for (const ibv_wr_opcode opcode : opcodes) all |= 1U << opcode;
  return all;
}

inline constexpr uint32_t kSends = opcode_mask({IBV_WR_SEND, IBV_WR_SEND_WITH_IMM});
inline constexpr uint32_t kWrites = opcode_mask({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM});
inline constexpr uint32_t kAtomics = opcode_mask({IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD});
inline constexpr uint32_t kLocal = opcode_mask({IBV_WR_LOCAL_INV, IBV_WR_BIND_MW});
inline constexpr uint32_t kWithPayload = kSends | kWrites | opcode_mask({IBV_WR_SEND_WITH_INV});
static_assert(kSends == (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM),
              "send_ops has a bit for each opcode");

// Indexed by ibv_wr_opcode.
inline constexpr std::array kHwOpcodes{
    SendOpcode::write, SendOpcode::write_immediate, SendOpcode::send,      SendOpcode::send_immediate,
    SendOpcode::read,  SendOpcode::compare_swap,    SendOpcode::fetch_add, SendOpcode::invalidate,
    SendOpcode::bind,  SendOpcode::send_invalidate};

inline std::span<const ibv_sge> sges_of(const ibv_send_wr& wr) {
  return {wr.sg_list, static_cast<uint32_t>(wr.num_sge)};
}

// IBV_SEND_INLINE is ignored for opcodes that send no payload.
inline bool is_inline(const ibv_send_wr& wr) {
  return (wr.send_flags & IBV_SEND_INLINE) != 0 && (kWithPayload >> wr.opcode & 1) != 0;
}

template <class Segment>
uint8_t* append(uint8_t* pos, const Segment& segment) {
  view<Segment>(pos) = segment;
  return pos + sizeof segment;
}

inline std::span<const uint8_t> sge_bytes(const ibv_sge& sge) {
  return {reinterpret_cast<const uint8_t*>(sge.addr), sge.length};
}

inline Be32 immediate_of(const ibv_send_wr& wr) {
  constexpr uint32_t kWithImmediate = opcode_mask({IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM});
  return std::bit_cast<Be32>((kWithImmediate >> wr.opcode & 1) != 0 ? wr.imm_data : 0);
}

// Writes the remote address segment of an RDMA read, an RDMA write or an atomic, and an atomic's operands.
// Returns their end.
inline uint8_t* write_remote_segments(uint8_t* pos, const ibv_send_wr& wr) {
  const auto& [address, compare_add, swap, rkey] = wr.wr.atomic;
  switch (wr.opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return append(append(pos, RaddrSegment{address, rkey}), AtomicSegment{swap, compare_add});
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return append(append(pos, RaddrSegment{address, rkey}), AtomicSegment{compare_add, 0});
    default: return append(pos, RaddrSegment{wr.wr.rdma.remote_addr, wr.wr.rdma.rkey});
  }
}

}  // namespace rdmapmd::mellanox
