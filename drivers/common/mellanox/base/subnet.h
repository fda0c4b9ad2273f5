// What an InfiniBand subnet is managed with.
#pragma once

#include "common/mellanox/base/contexts.h"

namespace rdmapmd::mellanox {

inline constexpr uint16_t kFirstMulticastLid = 0xc000, kPermissiveLid = 0xffff;

// The local route header, which begins every packet.
struct Lrh {
  static constexpr uint8_t kManagementLane = 15, kNextIsBth = 2;

  uint8_t lane;  // the high half, as is the service level in the next
  uint8_t level_and_next;
  Be16 destination, words, source;
};

// A management datagram, as the subnet's own classes lay it out. Others have the same header, and data at 64.
struct Smp {
  static constexpr uint8_t kLidRouted = 0x01, kPerformance = 0x04, kDirected = 0x81;
  static constexpr uint8_t kGet = 0x01, kSet = 0x02, kTrap = 0x05, kTrapRepress = 0x07;
  static constexpr uint16_t kReturning = 0x8000;  // in the status of a directed one
  static constexpr uint16_t kSmInfo = 0x20;

  uint8_t base_version = 1, management_class = kLidRouted, class_version = 1, method = kGet;
  Be16 status;
  uint8_t hop_pointer, hop_count;
  Be64 transaction;
  Be16 attribute;
  Unused<2> unused0;
  Be32 modifier;
  Be64 mkey;
  Be16 directed_source, directed_destination;
  Unused<28> unused1;
  std::array<uint8_t, 64> data, path, return_path;
};
static_assert(sizeof(Smp) == 256);

struct NodeInfo {
  static constexpr uint16_t kAttribute = 0x11;

  Unused<12> unused;
  Be64 node_guid, port_guid;
  Be16 pkeys;
};

// Where a byte has two fields, the first name is the high half's.
struct PortInfo {
  static constexpr uint16_t kAttribute = 0x15;
  static constexpr uint8_t kReregister = 0x80;

  Be64 mkey, prefix;
  Be16 lid, manager_lid;
  Be32 capabilities;
  Unused<7> unused0;
  uint8_t width, speeds_and_state, physical_state, lmc, speed, mtu_and_manager_level, lanes;
  Unused<3> unused1;
  uint8_t reply_and_most_mtu;
  Unused<4> unused2;
  Be16 pkey_violations, qkey_violations;
  uint8_t guids, reregister_and_timeout;
  Unused<10> unused3;
  uint8_t extended_speed;
};
static_assert(offsetof(PortInfo, extended_speed) == 62);

struct PkeyBlock {
  static constexpr uint16_t kAttribute = 0x16;

  std::array<Be16, 32> keys;
};

// Four bits for each service level.
struct LaneTable {
  static constexpr uint16_t kAttribute = 0x17;

  Be64 lanes;
};

// Of the performance class. Each stops at its largest value.
struct PortCounters {
  static constexpr uint16_t kAttribute = 0x12;

  uint8_t unused0, port;
  Unused<22> unused1;
  Be32 sent_words, received_words, sent_packets, received_packets;
};

}  // namespace rdmapmd::mellanox
