// The limits that both Mellanox models report, and the ways in which a firmware command fails.
#pragma once

#include "models/function.h"

namespace rdmapmd::model::mellanox {

// The base-2 logarithms of reserved counts and of maximum sizes.
inline constexpr unsigned kLogReservedQps = 6, kLogReservedSrqs = 6, kLogReservedCqs = 7,
                          kLogReservedMpts = 4;
inline constexpr unsigned kLogReservedMtts = 4, kLogReservedEqs = 2;
inline constexpr unsigned kLogQueueEntries = 14, kLogCqEntries = 22, kLogMaxRdAtomic = 7, kLogUarBytes = 22;
inline constexpr unsigned kLogGids = 5, kLogPkeys = 6;

inline constexpr unsigned kReservedUars = 8, kReservedPds = 4, kVectors = 16, kFirmwarePages = 64;

// The entry sizes of the ICM tables. An RDMARC entry (RDB in mthca) holds one incoming read or atomic.
inline constexpr size_t kQpcBytes = 256, kAuxcBytes = 128, kRdmarcBytes = 32, kEqcBytes = 128;
inline constexpr size_t kCqcBytes = 128, kSrqcBytes = 128, kMptBytes = 64, kMttBytes = 8;

// The HCR's status byte: CMD_STAT_* in Linux's mlx4/cmd.c.
enum class Status : uint8_t {
  internal_error = 0x01,
  bad_opcode = 0x02,
  bad_parameter = 0x03,
  bad_system_state = 0x04,
  bad_resource = 0x05,
  resource_busy = 0x06,
  bad_resource_state = 0x09,
  bad_index = 0x0a,
  icm_error = 0x0c,
  bad_qp_state = 0x10,
  region_bound = 0x21,
  lam_not_present = 0x22,
  bad_packet = 0x30,
};

// Fails a command through the driver's fault. The model complains, and the card keeps running.
struct CommandError : Violation {
  template <class... Args>
  CommandError(Status code, fmt::format_string<Args...> format, Args&&... args)
      : Violation(format, std::forward<Args>(args)...), status(code) {}

  Status status;
};

// Fails a command that a correct driver may issue. The model does not complain.
struct ExpectedFailure {
  Status status;
};

template <class... Args>
void require(bool condition, fmt::format_string<Args...> otherwise, Args&&... args) {
  if (!condition) throw CommandError(Status::bad_parameter, otherwise, std::forward<Args>(args)...);
}

}  // namespace rdmapmd::model::mellanox
