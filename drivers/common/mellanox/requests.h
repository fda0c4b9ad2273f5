// What both families make of a request of verbs.
#pragma once

#include "common/mellanox/base/work_rings.h"

namespace rdmapmd::mellanox {

constexpr uint32_t bits(std::initializer_list<ibv_wr_opcode> opcodes) {
  uint32_t all = 0;
  for (const ibv_wr_opcode opcode : opcodes) all |= 1U << opcode;
  return all;
}

inline constexpr uint32_t kSends = bits({IBV_WR_SEND, IBV_WR_SEND_WITH_IMM});
inline constexpr uint32_t kWrites = bits({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM});
inline constexpr uint32_t kAtomics = bits({IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD});
inline constexpr uint32_t kLocal = bits({IBV_WR_LOCAL_INV, IBV_WR_BIND_MW});
inline constexpr uint32_t kWithPayload = kSends | kWrites | bits({IBV_WR_SEND_WITH_INV});
static_assert(kSends == (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM),
              "send_ops has a bit for each opcode");

// By ibv_wr_opcode.
inline constexpr std::array kOpcodes{
    SendOpcode::write, SendOpcode::write_immediate, SendOpcode::send,      SendOpcode::send_immediate,
    SendOpcode::read,  SendOpcode::compare_swap,    SendOpcode::fetch_add, SendOpcode::invalidate,
    SendOpcode::bind,  SendOpcode::send_invalidate};

inline std::span<const ibv_sge> parts_of(const ibv_send_wr& wr) {
  return {wr.sg_list, static_cast<uint32_t>(wr.num_sge)};
}

// The flag means nothing where no data goes out.
inline bool is_inline(const ibv_send_wr& wr) {
  return (wr.send_flags & IBV_SEND_INLINE) != 0 && (kWithPayload >> wr.opcode & 1) != 0;
}

template <class Segment>
uint8_t* append(uint8_t* place, const Segment& segment) {
  view<Segment>(place) = segment;
  return place + sizeof segment;
}

inline std::span<const uint8_t> bytes_in(const ibv_sge& part) {
  return {reinterpret_cast<const uint8_t*>(part.addr), part.length};
}

inline Be32 immediate_of(const ibv_send_wr& wr) {
  constexpr uint32_t kWithImmediate = bits({IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM});
  return std::bit_cast<Be32>((kWithImmediate >> wr.opcode & 1) != 0 ? wr.imm_data : 0);
}

// The segments before the data of a write, a read or an atomic. Returns their end.
inline uint8_t* write_operands(uint8_t* place, const ibv_send_wr& wr) {
  const auto& [address, operand, swap, key] = wr.wr.atomic;
  switch (wr.opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return append(append(place, RemoteSegment{address, key}), AtomicSegment{swap, operand});
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return append(append(place, RemoteSegment{address, key}), AtomicSegment{operand, 0});
    default: return append(place, RemoteSegment{wr.wr.rdma.remote_addr, wr.wr.rdma.rkey});
  }
}

}  // namespace rdmapmd::mellanox
