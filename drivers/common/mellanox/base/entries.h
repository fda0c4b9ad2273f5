// What lies in the rings of both families: segments of work requests, and events.
#pragma once

#include "common/mellanox/base/contexts.h"
#include "pci/barriers.h"

namespace rdmapmd::mellanox {

// The least size of a send queue's entry, and that of the segment that begins each.
inline constexpr uint32_t kLeastRequest = 64, kFirstSegment = 16;

// One store, after all that it vouches for.
inline void publish(Be32& field, uint32_t value) {
  pci::publish_to_device();
  *reinterpret_cast<volatile uint32_t*>(&field) = __builtin_bswap32(value);
}

// The top bit of the last byte of a completion or an event says whose it is. ConnectX flips its meaning on
// each pass round the ring, and so has the ring's size as `pass_bit`. InfiniHost has 0, and wants each entry
// given back.
inline constexpr uint8_t kOwnerBit = 0x80;
inline bool has_arrived(const uint8_t& last_byte, uint32_t index, uint32_t pass_bit) {
  if ((static_cast<const volatile uint8_t&>(last_byte) >= kOwnerBit) != ((index & pass_bit) != 0))
    return false;
  pci::observe_from_device();
  return true;
}

inline void give_back(uint8_t& last_byte) {
  pci::observe_from_device();
  static_cast<volatile uint8_t&>(last_byte) = kOwnerBit;
}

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
};

struct DataSegment {
  static constexpr uint32_t kInline = 1U << 31, kEndOfList = 0x100;

  Be32 length;  // 0 stands for 2 GiB
  Be32 key;
  Be64 address;
};

struct RemoteSegment {
  Be64 address;
  Be32 key;
  Unused<4> unused;
};

struct AtomicSegment {
  Be64 swap_or_add, compare;
};

struct DatagramSegment {
  static constexpr uint32_t kTagged = 1 << 29;
  static constexpr uint8_t kGlobal = 0x80;

  Be32 port_and_pd;
  uint8_t unused0, global_and_path_bits;
  Be16 lid;
  uint8_t unused1, gid_index, rate, hop_limit;
  Be32 level_class_and_flow;
  wire::Address gid;
  Be32 qp, qkey;
  Be16 vlan;  // on Ethernet, as is the next
  wire::Mac mac;
};
static_assert(sizeof(DatagramSegment) == 48);

enum class EventType : uint8_t {
  completion = 0x00,
  established = 0x02,
  drained = 0x03,
  cq_error = 0x04,
  qp_fatal = 0x05,
  port_change = 0x09,
  invalid_request = 0x10,
  access_error = 0x11,
  srq_fatal = 0x12,
  last_wqe = 0x13,
  srq_limit = 0x14,
};

struct Eqe {
  uint8_t unused0;
  EventType type;
  Unused<2> unused1;
  Be32 number;
  Unused<23> unused2;
  uint8_t owner;
};
static_assert(sizeof(Eqe) == 32);

}  // namespace rdmapmd::mellanox
