#pragma once

#include "support/storage.h"
#include "transport/router.h"
#include "wire/opcode.h"
#include "wire/psn.h"

namespace rdmapmd::transport {

// The order matters. The five from `read` to `flush` count against max_rd_atomic, and complete by
// their own responses, never by an ACK. `bind` and `invalidate` are local, and send no packet.
enum class WqeOpcode : uint8_t {
  send,
  write,
  read,
  compare_swap,
  fetch_add,
  atomic_write,
  flush,
  bind,
  invalidate,
  unknown
};

// A send WQE. Its body follows it in memory: the SGEs, the inline data, an Atomic, a Bind or the headers of a
// FLUSH. The slot ends with the Destination of a UD WQE or the SRQ number of an XRC WQE.
struct SendWqe {
  struct Atomic {
    ibv_sge result;  // first, so that it is also the SGE list
    uint64_t swap_or_add;
  };
  struct Bind {
    uint32_t region_key;
    unsigned access;
    uint64_t length;
  };

  uint64_t wr_id;
  uint64_t remote_address;  // for UD, the remote QP number
  uint64_t operand;         // the immediate data, the rkey to invalidate, or the value to compare with
  uint32_t rkey;            // for UD, the Q_Key
  uint32_t length;
  wire::Psn first_psn;
  WqeOpcode opcode;
  wire::ImmOrInv imm_or_inv;
  uint8_t flags;  // IBV_SEND_*

  [[nodiscard]] bool is_send_or_write() const { return opcode < WqeOpcode::read; }
  [[nodiscard]] bool is_local() const { return opcode >= WqeOpcode::bind; }
  [[nodiscard]] bool is_rd_atomic() const { return !is_send_or_write() && !is_local(); }
  // The access that its SGEs must allow.
  [[nodiscard]] unsigned local_access() const { return is_send_or_write() ? 0 : IBV_ACCESS_LOCAL_WRITE; }
  [[nodiscard]] bool has(unsigned any_of) const { return (flags & any_of) != 0; }

  template <class Body>
  Body* body() {
    return reinterpret_cast<Body*>(this + 1);
  }
};

// A WQE with one SGE takes one cache line.
static_assert(sizeof(SendWqe) + sizeof(SendWqe::Atomic) == kCacheLine);

}  // namespace rdmapmd::transport
