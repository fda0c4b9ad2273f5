// MPA's request and reply frames, with which the two ends of a TCP connection agree to start RDMA (RFC 5044
// and RFC 6581).
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rdmapmd.h"
#include "support/result.h"

namespace rdmapmd::cxgb4 {

struct MpaFrame {
  // The ready-to-receive (RTR) message of peer-to-peer mode: a read or write of zero bytes from the
  // initiator, after which the responder may send.
  enum class Rtr : uint8_t { none, write, read };

  static constexpr size_t kMaxPrivateData = sizeof(rdmapmd_cm_event::private_data);

  // Returns nothing while the frame is incomplete.
  static Result<std::optional<MpaFrame>> parse(std::span<const uint8_t> bytes, bool is_reply);
  using Buffer = std::array<uint8_t, UINT8_MAX>;
  [[nodiscard]] std::span<const uint8_t> encode(bool is_reply, Buffer& buffer) const;

  uint8_t revision = 2;
  bool is_enhanced = true;    // revision 2's enhanced set-up, which adds the next three fields
  uint16_t ird = 0, ord = 0;  // how many RDMA reads the sender can have inbound, and outbound
  Rtr rtr = Rtr::none;
  bool wants_markers = false, rejects = false;
  std::vector<uint8_t> private_data;
};

}  // namespace rdmapmd::cxgb4
