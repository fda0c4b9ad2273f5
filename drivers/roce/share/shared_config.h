#pragma once

#include "common/addressing.h"
#include "rdmapmd_config.h"
#include "roce/marking.h"
#include "roce/shm/directory.h"
#include "roce/shm/segment.h"

namespace rdmapmd::roce {

// What the owner of a shared port (share=NAME) publishes to the processes that join it (shm,join=NAME). It is
// in a Segment, so they can read it while the owner is busy or stopped.
struct SharedConfig {
  struct GidEntry {
    wire::Address address;  // zero if the entry is unused
    wire::Address gateway;  // zero if there is none
    uint32_t prefix;
  };

  // The name includes the segment's id, so that the processes which joined a dead owner never connect to a
  // new one.
  static std::string device_name(const std::string& name, int segment) {
    return fmt::format("{}/{}", name, segment);
  }
  // The owner claims this name once the configuration is written, and holds it for as long as it lives.
  static Directory::Name owner_name(const Directory& directory) { return directory.name("owner", 0); }

  wire::LocalAddresses local_addresses;
  std::array<GidEntry, 2> gids;  // by GID index
  uint32_t path_mtu;
  Marking marking;
  uint32_t owner_slots;
  std::atomic<uint32_t> up;
  std::atomic<uint8_t> removed;  // not a bool, since another process may write any value
  // Counts the claims of each slot, so that the owner tries to connect only after a new one.
  std::array<std::atomic<uint32_t>, config::kMaxGroups + 1> slot_claims;
};

}  // namespace rdmapmd::roce
