// What every part of the transport is given: time, counters, and someone to tell of events.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>

#include "support/counters.h"

namespace rdmapmd::transport {

// Since any origin that the caller likes.
using Time = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();

enum class Stat : uint8_t {
  tx_retransmits,
  tx_ack_probes,
  tx_rnr_naks,
  tx_sequence_naks,
  tx_fatal_naks,
  rx_rnr_naks,
  rx_sequence_naks,
  rx_fatal_naks,
  ack_timeouts,
  rx_drop_icrc,
  rx_drop_duplicate,
  rx_drop_out_of_sequence,
  rx_drop_stale_response,
  rx_drop_qp_state,
  rx_drop_service,
  rx_drop_qkey,
  rx_drop_no_receive,
  rx_drop_refused,
  rx_kept_early,
  early_retries,
  rx_ecn_marked,
  tx_cnps,
  rx_cnps,
  rx_in_place,
  rx_drop_too_long,
  count,
};

using Stats = Counters<Stat>;

class Listener {
 public:
  virtual void on_event(ibv_event_type event) = 0;
  // An armed CQ has the completion that it waited for.
  virtual void on_notification() {}

 protected:
  ~Listener() = default;
};

}  // namespace rdmapmd::transport
