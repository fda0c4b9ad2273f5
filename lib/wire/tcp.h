// The part of TCP that an iWARP driver needs. The card runs the connections, so the driver only sends resets.
#pragma once

#include "wire/neighbour.h"

namespace rdmapmd::wire {

struct Tcp {
  static constexpr uint8_t kProtocol = 6, kFin = 1, kSyn = 2, kReset = 4, kAck = 0x10;

  Be16 source_port, destination_port;
  Be32 sequence, ack;
  uint8_t size, flags;
  Be16 window, checksum, urgent;
};

// Builds the RST for a segment that belongs to no connection (RFC 9293, 3.10.7.1). Returns nothing unless the
// frame is a valid segment for `self`, and not itself an RST.
std::optional<ControlFrame> tcp_reset_for(std::span<const uint8_t> frame, const LocalAddresses& self);

}  // namespace rdmapmd::wire
