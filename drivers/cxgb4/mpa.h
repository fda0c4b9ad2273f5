// The frames with which the two ends of a TCP connection agree on RDMA (RFC 5044 and RFC 6581).
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rdmapmd.h"
#include "support/result.h"

namespace rdmapmd::cxgb4 {

struct MpaFrame {
  // The message of no bytes after which the responder may send.
  enum class Readiness : uint8_t { none, write, read };

  static constexpr size_t kMostPrivateData = sizeof(rdmapmd_cm_event::private_data);

  // Nothing while a part of it is missing.
  static Result<std::optional<MpaFrame>> parse(std::span<const uint8_t> bytes, bool is_reply);
  using Room = std::array<uint8_t, UINT8_MAX>;
  [[nodiscard]] std::span<const uint8_t> encode(bool is_reply, Room& room) const;

  uint8_t revision = 2;
  bool has_terms = true;  // which are the next three
  uint16_t reads_in = 0, reads_out = 0;
  Readiness readiness = Readiness::none;
  bool wants_markers = false, rejects = false;
  std::vector<uint8_t> private_data;
};

}  // namespace rdmapmd::cxgb4
