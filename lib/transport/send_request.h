#pragma once

#include "support/storage.h"
#include "transport/router.h"
#include "wire/opcode.h"
#include "wire/psn.h"

namespace rdmapmd::transport {

// The four from `read` complete by their own responses, never by an ACK. The last two send nothing.
enum class Work : uint8_t {
  send,
  write,
  read,
  compare_swap,
  fetch_add,
  atomic_write,
  bind,
  invalidate,
  unknown
};

// A posted request. Its gather list, inline data, Atomic or Window follows it in memory. A datagram's
// Destination, or an XRC request's SRQ number, ends its slot.
struct SendRequest {
  struct Atomic {
    ibv_sge result;  // first, so that it is also the gather list
    uint64_t swap_or_add;
  };
  struct Window {
    uint32_t region_key;
    unsigned access;
    uint64_t length;
  };

  uint64_t wr_id;
  uint64_t remote_address;  // a datagram's QP
  uint64_t operand;         // the last word of the headers, a key to invalidate, or what to compare with
  uint32_t rkey;            // a datagram's Q_Key
  uint32_t length;
  wire::Psn first_psn;
  Work work;
  wire::Ending ending;
  uint8_t flags;  // IBV_SEND_*

  [[nodiscard]] bool carries_data() const { return work < Work::read; }
  [[nodiscard]] bool is_local() const { return work >= Work::bind; }
  [[nodiscard]] bool fetches() const { return !carries_data() && !is_local(); }
  [[nodiscard]] bool has(ibv_send_flags flag) const { return (flags & flag) != 0; }

  template <class Body>
  Body* body() {
    return reinterpret_cast<Body*>(this + 1);
  }
};

// One with a single part takes one cache line.
static_assert(sizeof(SendRequest) + sizeof(SendRequest::Atomic) == kCacheLine);

}  // namespace rdmapmd::transport
