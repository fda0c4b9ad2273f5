#pragma once

#include "wire/network.h"

namespace rdmapmd::roce {

// The DSCP and ECN bits that a device puts in the traffic class of its packets.
struct Marking {
  uint32_t ecn = 0;
  uint32_t dscp = 0;       // used if the application's traffic class has none
  uint32_t cnp_dscp = 48;  // as on ConnectX cards

  // Only a connected QP can receive CNPs, so only its packets are marked as ECN-capable.
  [[nodiscard]] uint8_t class_for(uint8_t wanted, bool connected) const {
    const uint32_t code = wanted >> wire::kDscpShift != 0 ? wanted >> wire::kDscpShift : dscp;
    return static_cast<uint8_t>(code << wire::kDscpShift | (connected && ecn != 0 ? wire::kEcnCapable : 0));
  }
};

}  // namespace rdmapmd::roce
