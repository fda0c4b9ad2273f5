// The headers that carry RoCEv2: Ethernet, IPv4 and UDP.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "support/big_endian.h"

namespace rdmapmd::wire {

using Mac = std::array<uint8_t, 6>;
using Ipv4Address = uint32_t;  // in host order

inline constexpr Mac kBroadcastMac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
inline constexpr uint16_t kRocePort = 4791;
inline constexpr size_t kMinFrameSize = 60;

// One end of a link.
struct Station {
  Mac mac;
  Ipv4Address ip;
};

struct Ethernet {
  static constexpr uint16_t kIpv4 = 0x0800;
  static constexpr uint16_t kArp = 0x0806;

  Mac destination;
  Mac source;
  Be16 type;
};

struct Ipv4 {
  static constexpr uint8_t kVersion4NoOptions = 0x45;
  static constexpr uint16_t kDontFragment = 0x4000;
  static constexpr uint16_t kFragmentBits = 0x3fff;
  static constexpr uint8_t kUdp = 17;

  uint8_t version_and_size;
  uint8_t type_of_service;
  Be16 length;
  Be16 id;
  Be16 fragment;
  uint8_t time_to_live;
  uint8_t protocol;
  Be16 checksum;
  Be32 source;
  Be32 destination;

  // The header's ones' complement sum, which is 0xffff where the checksum is right.
  [[nodiscard]] uint16_t sum() const {
    const auto words = std::bit_cast<std::array<uint32_t, 5>>(*this);
    const uint64_t total = uint64_t{words[0]} + words[1] + words[2] + words[3] + words[4];
    return __builtin_bswap16(fold(static_cast<uint32_t>((total & 0xffff) + (total >> 16))));
  }

  static uint16_t fold(uint32_t total) {
    total = (total & 0xffff) + (total >> 16);
    return static_cast<uint16_t>(total + (total >> 16));
  }
};

struct Udp {
  Be16 source_port;
  Be16 destination_port;
  Be16 length;
  Be16 checksum;
};

// All that comes before the BTH.
struct Envelope {
  Ethernet ethernet;
  Ipv4 ip;
  Udp udp;
};
static_assert(sizeof(Envelope) == 42);

}  // namespace rdmapmd::wire
