// What the firmware of both Mellanox models says of itself, and how it refuses.
#pragma once

#include "models/function.h"

namespace rdmapmd::model::mellanox {

// As powers of two, up to the blank line.
inline constexpr unsigned kLogReservedQps = 6, kLogReservedSrqs = 6, kLogReservedCqs = 7,
                          kLogReservedMpts = 4;
inline constexpr unsigned kLogReservedMtts = 4, kLogReservedEqs = 2;
inline constexpr unsigned kLogQueueEntries = 14, kLogCqEntries = 22, kLogFetches = 7, kLogUarBytes = 22;
inline constexpr unsigned kLogGids = 5, kLogPkeys = 6;

inline constexpr unsigned kReservedUars = 8, kReservedPds = 4, kVectors = 16, kFirmwarePages = 64;

// The sizes of the entries of context memory.
inline constexpr size_t kQpBytes = 256, kAuxBytes = 128, kFetchBytes = 32, kEqBytes = 128;
inline constexpr size_t kCqBytes = 128, kSrqBytes = 128, kMptBytes = 64, kMttBytes = 8;

enum class Status : uint8_t {
  internal_error = 0x01,
  bad_opcode = 0x02,
  bad_parameter = 0x03,
  bad_system_state = 0x04,
  bad_resource = 0x05,
  resource_busy = 0x06,
  bad_resource_state = 0x09,
  bad_index = 0x0a,
  context_memory = 0x0c,
  bad_qp_state = 0x10,
  region_bound = 0x21,
  no_own_memory = 0x22,
  bad_datagram = 0x30,
};

// A command fails. The card lives on.
struct Refusal : Violation {
  template <class... Args>
  Refusal(Status code, fmt::format_string<Args...> format, Args&&... args)
      : Violation(format, std::forward<Args>(args)...), status(code) {}

  Status status;
};

// The same, where the driver could not have known better.
struct Setback {
  Status status;
};

template <class... Args>
void require(bool condition, fmt::format_string<Args...> otherwise, Args&&... args) {
  if (!condition) throw Refusal(Status::bad_parameter, otherwise, std::forward<Args>(args)...);
}

}  // namespace rdmapmd::model::mellanox
