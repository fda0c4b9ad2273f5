// What firmware commands take and give for queues and keys. Only the fields that are used have names.
#pragma once

#include "wire/address.h"

namespace rdmapmd::mlx4 {

template <size_t kSize>
using Unused = std::array<uint8_t, kSize>;

// Where a ring lies: the size of its pages, as 4 KiB times a power of two, and its first MTT entry.
struct Placement {
  uint8_t log_page_size;
  Unused<2> unused;
  uint8_t mtt_high;
  Be32 mtt_low;
};

struct EqContext {
  static constexpr uint32_t kArmed = 9 << 8;

  Be32 flags;
  Unused<8> unused0;
  uint8_t log_entries;
  Unused<10> unused1;
  uint8_t vector;
  Placement placement;
};
static_assert(offsetof(EqContext, placement) == 0x18);

struct CqContext {
  Unused<12> unused0;
  Be32 log_entries_and_uar;
  Unused<7> unused1;
  uint8_t eq;
  Placement placement;
  Unused<24> unused2;
  Be64 record;
};
static_assert(sizeof(CqContext) == 0x40);

struct SrqContext {
  Be32 log_entries_and_number;
  uint8_t log_stride;  // in units of 16 bytes
  Unused<1> unused0;
  Be16 xrc_domain;
  Be32 cq;  // for XRC
  Unused<4> unused2;
  Placement placement;
  Be32 pd;
  Be16 limit;
  Unused<10> unused1;
  Be64 record;
};
static_assert(sizeof(SrqContext) == 0x30);

struct KeyContext {
  static constexpr uint32_t kOwnedByDriver = 0xfU << 28, kFree = 3 << 28, kMemoryIo = 1 << 17;
  static constexpr uint32_t kBind = 1 << 15, kAtomic = 1 << 14, kRemoteWrite = 1 << 13, kRemoteRead = 1 << 12;
  static constexpr uint32_t kLocalWrite = 1 << 11, kLocalRead = 1 << 10, kPhysical = 1 << 9, kRegion = 1 << 8;
  static constexpr uint32_t kBoundToQp = 1 << 7;      // in `qp`
  static constexpr uint32_t kInvalidation = 3 << 24;  // in `pd`

  Be32 flags, qp, key, pd;
  Be64 start, length;
  Unused<12> unused;
  Be64 mtt;
  Be32 mtt_entries, page_shift;
};
static_assert(offsetof(KeyContext, page_shift) == 0x38);

struct QpPath {
  static constexpr uint8_t kTagged = 0x40, kGlobal = 0x80, kEthernet = 1, kUsualSchedule = 0x83;
  static constexpr uint8_t kManagement = 0x80, kForcePriority = 0x40, kForceVlan = 0x20;

  uint8_t flags;
  Unused<3> unused0;
  uint8_t counter;
  uint8_t global_and_mac_index;
  Unused<2> unused1;
  uint8_t timeout_and_link_type, gid_index, rate, hop_limit;
  Be32 class_and_flow;
  wire::Address gid;
  uint8_t schedule, vlan_index, forced;
  Unused<3> unused2;
  wire::Mac mac;
};
static_assert(sizeof(QpPath) == 44);

enum class QpState : uint8_t { reset, init, rtr, rts, send_error, drained, error, draining };
// In `raw` the driver writes the headers.
enum class QpService : uint8_t { rc = 0, uc = 1, ud = 3, xrc = 6, raw = 7 };

struct QpContext {
  static constexpr uint16_t kMigrated = 3 << 11;
  static constexpr uint8_t kRoceV2 = 2 << 6;
  static constexpr uint32_t kAckFrequency = 8U << 28;  // in `requester`
  static constexpr uint32_t kRead = 1 << 15, kWrite = 1 << 14, kAtomic = 1 << 13,
                            kNoCredits = 1 << 4;  // `responder`
  static constexpr uint32_t kHasSrq = 1 << 24, kKeepVlanTags = 1 << 30;

  uint8_t state;  // in the high half
  QpService service;
  Be16 flags;
  Be32 pd;
  uint8_t mtu_and_log_message, receive_shape, send_shape, roce_mode;
  Be32 uar, number, peer;
  QpPath path;
  Unused<44> alternate_path;
  Be32 requester;
  Unused<4> unused0;
  Be32 send_psn, send_cq;
  Be16 source_port;
  Unused<14> unused1;
  Be32 responder, rnr_timer_and_psn, xrc_domain, receive_cq;
  Be64 record;
  Be32 qkey, srq;
  Unused<16> unused2;
  Be32 ethernet_flags;
  Unused<4> unused3;
  Placement placement;
};
static_assert(offsetof(QpContext, requester) == 0x70 && offsetof(QpContext, placement) == 0xc8);

struct QpChange {
  // The fields that a transition takes only when it is told to.
  static constexpr uint32_t kRights = 0xe, kPkey = 1 << 4, kQkey = 1 << 5, kRnrTimer = 1 << 6, kPath = 1 << 7;
  static constexpr uint32_t kFetchesOut = 1 << 8, kFetchesIn = 1 << 9, kRetries = 1 << 12,
                            kRnrRetries = 1 << 13;
  static constexpr uint32_t kTimeout = 1 << 14, kSchedule = 1 << 16, kCounter = 1 << 20;

  Be32 optional;
  Unused<4> unused;
  QpContext context;
};

// Switches spread connections over their links by the UDP source port. Both ends choose the same.
inline uint16_t source_port_for(uint32_t own, uint32_t peer) {
  const auto folded = [](uint32_t number) { return number ^ number >> 16; };
  return static_cast<uint16_t>(0xc000 | (folded(own) ^ (own != peer ? folded(peer) : 0)));
}

// For a field of a struct, since BigEndian has no operators.
inline void set_bits(Be32& field, uint32_t bits) { field = field | bits; }
inline uint8_t log2_of(uint64_t power_of_two) { return static_cast<uint8_t>(std::countr_zero(power_of_two)); }

}  // namespace rdmapmd::mlx4
