#pragma once

#include "common/addressing.h"
#include "rdmapmd_config.h"
#include "roce/marking.h"
#include "roce/shm/directory.h"
#include "roce/shm/segment.h"

namespace rdmapmd::roce {

// What the owner of a port tells its guests, in a segment that they can find while it is busy or stopped.
struct SharedConfig {
  struct GidEntry {
    wire::Address address;  // zero if there is none, as for the gateway
    wire::Address gateway;
    uint32_t prefix;
  };

  // Each owner has names of its own, so that the guests of a dead one never meet its heir's.
  static std::string device_name(const std::string& name, int segment) {
    return fmt::format("{}/{}", name, segment);
  }
  // The owner claims this once the board is written, and for as long as it lives.
  static constexpr const char* kOwner = "owner";

  wire::LocalAddresses local_addresses;
  std::array<GidEntry, 2> gids;  // by GID index
  uint32_t path_mtu;
  Marking marking;
  uint32_t owner_slots;
  std::atomic<uint32_t> up;
  std::atomic<bool> removed;
  // How often each slot has been taken, so that the owner calls only where someone may be.
  std::array<std::atomic<uint32_t>, config::kMaxGroups + 1> slot_claims;
};

}  // namespace rdmapmd::roce
