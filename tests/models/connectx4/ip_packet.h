// The IP packet in an Ethernet frame, for steering and for the offloads.
#pragma once

#include <optional>

#include "models/block.h"

namespace rdmapmd::model::connectx4 {

struct IpPacket {
  static constexpr uint8_t kTcp = 6, kUdp = 17;

  // The frame may have a VLAN tag.
  static std::optional<IpPacket> in(const Block& frame);

  // The one's complement sum of the whole packet.
  [[nodiscard]] uint16_t sum(const Block& frame) const;
  void fill_ip_checksum(Block& frame) const;
  // For TCP and UDP.
  void fill_transport_checksum(Block& frame) const;

  bool is_v6;
  uint32_t protocol;
  size_t start, addresses, transport, end;  // offsets in the frame
};

// Large send offload: makes frames of at most `mss` bytes of payload from the headers of a TCP or UDP packet.
// It leaves their checksums to the caller.
std::vector<Block> split_for_lso(const Block& headers, std::span<const uint8_t> payload, size_t mss);

}  // namespace rdmapmd::model::connectx4
