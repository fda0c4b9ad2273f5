// Why a QP has failed, in more detail than a completion's status or a NAK's code can give.
#pragma once

#include <cstdint>

#include "wire/opcode.h"
#include "wire/psn.h"

namespace rdmapmd::transport {

// Users see these numbers in ibv_wc::vendor_err, and peers on the wire, so they never change.
// doc/troubleshooting.md lists them.
enum class Cause : uint8_t {
  none,
  unknown_key,
  wrong_pd,
  out_of_bounds,
  no_access_right,
  unmapped,
  qp_access,
  too_many_reads,
  misaligned,
  bad_length,
  bad_request,
  receive_too_short,
  bad_receive_buffer,
  unknown_srq,
  srq_lost,
  cq_overrun,
  cannot_invalidate,
  cannot_bind,
  bad_response,
  no_receive,
  no_answer,
  no_neighbour,
  peer_exited,
  large_packets_lost,
  packets_lost,
  unexplained,
};

// Added to the cause in vendor_err if the peer detected the error.
inline constexpr uint8_t kFoundByPeer = 0x80;

// A NAK has no field for its cause. So the responder first sends an ACK for a PSN that lies millions of
// packets back, with the cause in its low byte. That is a standard duplicate ACK, which any other adapter
// discards.
struct CauseAck {
  static wire::Psn psn_for(Cause cause, wire::Psn expected) {
    return wire::Psn(((expected - kDistance).value() & ~0xffU) | static_cast<uint8_t>(cause));
  }
  static Cause cause_in(wire::Psn psn, wire::Psn oldest) {
    const auto cause = static_cast<Cause>(psn.value());
    return (oldest - psn) - kDistance / 2 < kDistance && cause <= Cause::cannot_invalidate ? cause
                                                                                           : Cause::none;
  }

  static constexpr uint32_t kDistance = 1U << 22;
};

// The cause, and the request at which the QP failed.
struct QpFailure {
  enum class Side : uint8_t { requester, responder, neither };
  enum class Key : uint8_t { none, lkey, rkey };

  [[nodiscard]] Cause cause() const { return static_cast<Cause>(vendor_err & ~kFoundByPeer); }

  uint8_t vendor_err;
  Side side = Side::neither;
  wire::Operation operation = wire::Operation::unsupported_request;
  wire::Psn psn{};
  uint64_t wr_id = 0;  // only for a requester
  Key key_type = Key::none;
  // The range that the key had to allow.
  uint32_t key = 0;
  uint32_t length = 0;
  uint64_t address = 0;
};

}  // namespace rdmapmd::transport
