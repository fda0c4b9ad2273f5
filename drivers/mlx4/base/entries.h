// What lies in the rings: work requests, completions and events.
#pragma once

#include "mlx4/base/contexts.h"
#include "pci/barriers.h"

namespace rdmapmd::mlx4 {

// The card reads ahead in pieces of this size, and trusts each whose first word is not all ones.
inline constexpr uint32_t kChunk = 64;

// One store, after all that it vouches for.
inline void publish(Be32& field, uint32_t value) {
  pci::publish_to_device();
  *reinterpret_cast<volatile uint32_t*>(&field) = __builtin_bswap32(value);
}

// The last byte of a completion or an event says whether it is of this pass round the ring.
inline bool has_arrived(const uint8_t& last_byte, uint32_t index, uint32_t entries) {
  if ((static_cast<const volatile uint8_t&>(last_byte) >= 0x80) != ((index & entries) != 0)) return false;
  pci::observe_from_device();
  return true;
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

struct ControlSegment {
  static constexpr uint32_t kFence = 0x40;  // in `size`
  static constexpr uint32_t kLoopback = 1, kSolicited = 2, kSignaled = 0xc, kStrongOrder = 0x80;
  static constexpr uint32_t kNoIcrc = kSolicited;  // for an Ethernet frame

  Be32 owner_and_opcode;
  Be32 size;   // in units of 16 bytes
  Be32 flags;  // below the number of an XRC request's SRQ
  Be32 immediate;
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

struct BindSegment {
  static constexpr uint32_t kAtomic = 1U << 31, kWrite = 1 << 30, kRead = 1 << 29;
  static constexpr uint32_t kType2 = 1U << 31, kZeroBased = 1 << 30;

  Be32 rights, kind, new_key, region_key;
  Be64 address, length;
};

struct InvalidateSegment {
  Unused<8> unused0;
  Be32 key;
  Unused<20> unused1;
};

struct DatagramSegment {
  static constexpr uint32_t kTagged = 1 << 29;
  static constexpr uint8_t kGlobal = 0x80;
  static constexpr uint16_t kMulticastLid = 0xc000;

  Be32 port_and_pd;
  uint8_t unused0, global;
  Be16 lid;
  uint8_t unused1, gid_index, rate, hop_limit;
  Be32 class_and_flow;
  wire::Address gid;
  Be32 qp, qkey;
  Be16 vlan;
  wire::Mac mac;
};
static_assert(sizeof(ControlSegment) + sizeof(DatagramSegment) == kChunk);

struct SrqLink {
  Unused<2> unused0;
  Be16 next;
  Unused<12> unused1;
};

struct Cqe {
  static constexpr uint8_t kOwner = 0x80, kOfSend = 0x40, kOpcodeBits = 0x1f;
  static constexpr uint8_t kWriteImmediate = 0, kSend = 1, kSendImmediate = 2, kSendInvalidate = 3;
  static constexpr uint8_t kResizeMark = 0x16, kError = 0x1e;
  static constexpr uint32_t kTagged = 1 << 29, kHasGrh = 1U << 31, kNumberBits = 0xffffff;

  static constexpr uint32_t kTargetBit = 1 << 23;  // of the number of an XRC target QP, and of no other

  Be32 tagged_and_qp;
  Be32 immediate;
  Be32 grh_and_source_qp;
  Be16 vlan;
  wire::Mac source_mac;
  Be32 length;
  Be16 index;
  uint8_t vendor_syndrome, syndrome;
  Unused<3> unused;
  uint8_t owner_and_opcode;

  [[nodiscard]] uint32_t qp() const { return tagged_and_qp & kNumberBits; }
  // Of a receive in an XRC SRQ, which then takes the place of the source QP.
  [[nodiscard]] bool is_of_target() const { return (tagged_and_qp & kTargetBit) != 0; }
  [[nodiscard]] uint32_t srq() const { return grh_and_source_qp & kNumberBits; }
  [[nodiscard]] uint8_t opcode() const { return owner_and_opcode & kOpcodeBits; }
  [[nodiscard]] bool is_of_send() const { return (owner_and_opcode & kOfSend) != 0; }
};
static_assert(sizeof(Cqe) == 32);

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

}  // namespace rdmapmd::mlx4
