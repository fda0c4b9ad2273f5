// InfiniBand subnet management: the LRH, the SMP, and the attributes that the driver reads.
#pragma once

#include "common/mellanox/hcr/contexts.h"

namespace rdmapmd::mellanox {

inline constexpr uint16_t kFirstMulticastLid = 0xc000, kPermissiveLid = 0xffff;

// The local route header, which starts every InfiniBand packet.
struct Lrh {
  static constexpr uint8_t kVl15 = 15, kLnhIbaLocal = 2;

  uint8_t vl;  // in the high nibble, as the SL is in the next byte
  uint8_t sl_and_lnh;
  Be16 dlid, packet_words, slid;
};

// A subnet management packet. Performance MADs use this type too: their common header is the same, and their
// data also starts at byte 64.
struct Smp {
  static constexpr uint8_t kLidRouted = 0x01, kPerfMgmt = 0x04, kDirectedRoute = 0x81;
  static constexpr uint8_t kGet = 0x01, kSet = 0x02, kTrap = 0x05, kTrapRepress = 0x07;
  static constexpr uint16_t kDirectionBit = 0x8000;  // in `status`: a directed-route SMP is on its way back
  static constexpr uint16_t kSmInfo = 0x20;

  uint8_t base_version = 1, mgmt_class = kLidRouted, class_version = 1, method = kGet;
  Be16 status;
  uint8_t hop_pointer, hop_count;
  Be64 tid;
  Be16 attr_id;
  Reserved<2> reserved0;
  Be32 attr_mod;
  Be64 mkey;
  Be16 dr_slid, dr_dlid;
  Reserved<28> reserved1;
  std::array<uint8_t, 64> data, initial_path, return_path;
};
static_assert(sizeof(Smp) == 256);

struct NodeInfo {
  static constexpr uint16_t kAttrId = 0x11;

  Reserved<12> reserved;
  Be64 node_guid, port_guid;
  Be16 partition_cap;
};

// Where a byte holds two fields, the first in its name is in the high bits.
struct PortInfo {
  static constexpr uint16_t kAttrId = 0x15;
  static constexpr uint8_t kClientReregister = 0x80;

  Be64 mkey, gid_prefix;
  Be16 lid, sm_lid;
  Be32 cap_mask;
  Reserved<7> reserved0;
  uint8_t width, speeds_and_state, physical_state, lmc, speed, mtu_and_sm_sl, vl_cap;
  Reserved<3> reserved1;
  uint8_t init_reply_and_mtu_cap;
  Reserved<4> reserved2;
  Be16 pkey_violations, qkey_violations;
  uint8_t guid_cap, reregister_and_timeout;
  Reserved<10> reserved3;
  uint8_t extended_speed;
};
static_assert(offsetof(PortInfo, extended_speed) == 62);

// One block of the P_Key table. The attribute modifier selects the block.
struct PkeyTable {
  static constexpr uint16_t kAttrId = 0x16;

  std::array<Be16, 32> keys;
};

// The VL of each SL, in four bits each, with SL 0 at the top.
struct SlToVlTable {
  static constexpr uint16_t kAttrId = 0x17;

  Be64 vls;
};

// An attribute of the performance management class. The counters saturate, and count data in 4-byte words.
struct PortCounters {
  static constexpr uint16_t kAttrId = 0x12;

  uint8_t reserved0, port_select;
  Reserved<22> reserved1;
  Be32 xmit_data, rcv_data, xmit_packets, rcv_packets;
};

}  // namespace rdmapmd::mellanox
