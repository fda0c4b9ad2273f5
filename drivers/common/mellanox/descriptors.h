// The WQE segments and the event types that all Mellanox HCAs share.
#pragma once

#include <bit>

#include "pci/barriers.h"
#include "support/big_endian.h"

namespace rdmapmd::mellanox {

// Bytes of a hardware layout that are reserved, or that the drivers do not use.
template <size_t kSize>
using Reserved = std::array<uint8_t, kSize>;

// BigEndian has no |= operator.
inline void set_bits(Be32& field, uint32_t bits) { field = field | bits; }
inline uint8_t log2_of(uint64_t power_of_two) { return static_cast<uint8_t>(std::countr_zero(power_of_two)); }

// The smallest stride of a send queue, and the size of the segment that starts each send or SRQ WQE.
inline constexpr uint32_t kMinSendWqeSize = 64, kWqeHeaderSize = 16;

// Writes a field that makes earlier writes valid for the HCA: a barrier, and then a single store.
inline void publish(Be32& field, uint32_t value) {
  pci::publish_to_device();
  *reinterpret_cast<volatile uint32_t*>(&field) = __builtin_bswap32(value);
}

// The opcode of a send WQE.
enum class SendOpcode : uint8_t {
  send_invalidate = 0x01,
  write = 0x08,
  write_immediate = 0x09,
  send = 0x0a,
  send_immediate = 0x0b,
  read = 0x10,
  compare_swap = 0x11,
  fetch_add = 0x12,
  bind = 0x18,
  invalidate = 0x1b,
  umr = 0x25,  // mlx5 has this in place of the last two
};

// One SGE. With kInline, the first word is instead the header of inline data. kInvalidLkey ends a scatter
// list that is shorter than its WQE.
struct DataSegment {
  static constexpr uint32_t kInline = 1U << 31, kInvalidLkey = 0x100;

  Be32 byte_count;  // 0 means 2 GiB
  Be32 lkey;
  Be64 address;
};

// The remote address of an RDMA read, an RDMA write or an atomic.
struct RaddrSegment {
  Be64 address;
  Be32 rkey;
  Reserved<4> reserved;
};

struct AtomicSegment {
  Be64 swap_or_add, compare;
};

enum class EqeType : uint8_t {
  completion = 0x00,
  comm_est = 0x02,
  sq_drained = 0x03,
  cq_error = 0x04,
  wq_catas_error = 0x05,
  port_change = 0x09,
  wq_inval_req_error = 0x10,
  wq_access_error = 0x11,
  srq_catas_error = 0x12,
  last_wqe = 0x13,
  srq_limit = 0x14,
  // The rest are about the card itself. The first two are mlx5's, and the others mlx4's.
  page_request = 0x0b,
  temperature_warning = 0x17,
  op_required = 0x1a,
  fatal_warning = 0x1b,
  port_management = 0x1d,
  recoverable_error = 0x3e,
};

constexpr uint64_t bit_of(EqeType type) { return uint64_t{1} << static_cast<unsigned>(type); }

}  // namespace rdmapmd::mellanox
