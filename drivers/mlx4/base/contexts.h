// What firmware commands take and give for queues. Only the fields that are used have names.
#pragma once

#include <infiniband/verbs.h>

#include "common/mellanox/base/translation.h"

namespace rdmapmd::mlx4 {

using namespace mellanox;

// Where a ring lies: the size of its pages, as 4 KiB times a power of two, and its first MTT entry.
struct Placement {
  static Placement of(const Ring& ring) {
    return {.mtt_high = static_cast<uint8_t>(ring.page_table() >> 32),
            .mtt_low = static_cast<uint32_t>(ring.page_table())};
  }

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

struct QpPath {
  static constexpr uint8_t kTagged = 0x40, kGlobal = 0x80, kEthernet = 1, kUsualSchedule = 0x83,
                           kQp0Schedule = 0x3f;
  static constexpr uint8_t kManagement = 0x80, kForcePriority = 0x40, kForceVlan = 0x20;

  uint8_t flags;
  Unused<2> unused0;
  uint8_t pkey_index, counter;
  uint8_t global_and_source;  // which is the index of a MAC address, or the low bits of a LID
  Be16 lid;
  uint8_t timeout_and_link_type, gid_index, rate, hop_limit;
  Be32 class_and_flow;
  wire::Address gid;
  uint8_t schedule, vlan_index, forced;
  Unused<3> unused2;
  wire::Mac mac;
};
static_assert(sizeof(QpPath) == 44);

struct QpContext {
  static constexpr uint8_t kRoceV2 = 2 << 6;
  static constexpr uint32_t kAckFrequency = 8U << 28;  // in `requester`
  static constexpr uint32_t kKeepVlanTags = 1 << 30;

  uint8_t state;  // in the high half
  uint8_t service;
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

// Options of a transition that are ConnectX's own.
inline constexpr uint32_t kRnrRetriesOption = 1 << 13, kCounterOption = 1 << 20;

// The card knows the static rates up to 40 Gb/s. Any other is no limit for it.
inline uint8_t rate_of(const ibv_ah_attr& address) {
  const bool limits = address.static_rate >= IBV_RATE_2_5_GBPS && address.static_rate <= IBV_RATE_40_GBPS;
  return limits ? static_cast<uint8_t>(address.static_rate + 5) : 0;
}

// Switches spread connections over their links by the UDP source port. Both ends choose the same.
inline uint16_t source_port_for(uint32_t own, uint32_t peer) {
  const auto folded = [](uint32_t number) { return number ^ number >> 16; };
  return static_cast<uint16_t>(0xc000 | (folded(own) ^ (own != peer ? folded(peer) : 0)));
}

}  // namespace rdmapmd::mlx4
