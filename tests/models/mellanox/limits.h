// The limits that no profile changes, and the ways in which a firmware command fails.
#pragma once

#include "models/mellanox/capabilities.h"

namespace rdmapmd::model::mellanox {

inline constexpr unsigned kVectors = 16, kLogMaxEqes = 22;

// The entry sizes of ICM tables. An RDMARC entry (RDB in mthca) holds one incoming read or atomic.
inline constexpr size_t kRdmarcBytes = 32, kMptBytes = 64, kMttBytes = 8;

// A command's status byte: CMD_STAT_* in Linux's mlx4/cmd.c, and MLX5_CMD_STAT_*.
enum class Status : uint8_t {
  internal_error = 0x01,
  bad_opcode = 0x02,
  bad_parameter = 0x03,
  bad_system_state = 0x04,
  bad_resource = 0x05,
  resource_busy = 0x06,
  limit_exceeded = 0x08,
  bad_resource_state = 0x09,
  bad_index = 0x0a,
  icm_error = 0x0c,
  no_resources = 0x0f,
  bad_qp_state = 0x10,
  region_bound = 0x21,
  lam_not_present = 0x22,
  bad_packet = 0x30,
  bad_input_length = 0x50,
  bad_output_length = 0x51,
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

// Fails a command whose mailbox has a bit set outside `fields`. The others are reserved, are the card's to
// write, or select something that the model lacks.
inline void require_only(Block block, std::string_view what, std::initializer_list<Field> fields) {
  for (const Field& field : fields) block.set(field, 0);
  for (size_t at = 0; at < block.bytes.size(); ++at)
    require(block.bytes[at] == 0, "{} has the unknown bits {:#x} at byte {:#x}", what, block.bytes[at], at);
}

}  // namespace rdmapmd::model::mellanox
