#pragma once

#include "transport/congestion_window.h"
#include "transport/reorder_buffer.h"

namespace rdmapmd::transport {

// The state that a requester gets at its first loss. requester_selective.cpp describes the protocol.
struct LossRecovery {
  enum class Mode : uint8_t {
    go_back_n,
    // A packet is lost, and the requester sends nothing until the peer has answered its offer of selective
    // retransmission.
    offering,
    selective,
  };
  // An offer or its answer may be lost, so a peer gets this many before it is taken to support only
  // go-back-N.
  static constexpr uint8_t kMaxOffers = 4;

  LossRecovery(ReorderPool& pool, wire::Psn oldest) : responses(pool) { scoreboard.clear(oldest); }

  Mode mode = Mode::go_back_n;
  uint8_t offers_left = kMaxOffers;
  bool offers_after_progress = false;
  bool probe_due = false;
  uint32_t peer_duplicates = 0;  // the count in the latest SACK
  wire::Psn requested_end;       // the end of the latest read request, which an ACK may cover beyond its span
  RttEstimator rtt;
  CongestionWindow window;
  ReorderBuffer responses;
  Scoreboard scoreboard;  // empty in go-back-N
};

}  // namespace rdmapmd::transport
