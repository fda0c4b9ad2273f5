// What every class of the transport is given: the time, counters, and a listener for events.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "support/counters.h"
#include "transport/failure.h"

namespace rdmapmd::transport {

// The time since an origin that the caller chooses. The transport never reads a clock.
using Time = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();

// The time left until `deadline`, which is 0 if it has passed and kNever if there is no deadline.
inline Time time_until(Time deadline, Time now) {
  return deadline == kNever ? kNever : std::max(deadline - now, Time(0));
}

// The transport's counters, which users see under these names.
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
  rx_ack_probes,
  tx_sacks,
  rx_sacks,
  window_cuts,
  count,
};

using Stats = Counters<Stat>;

// Receives the asynchronous events of a QP, a CQ or an SRQ, and the completion events of a CQ.
class Listener {
 public:
  virtual void on_event(ibv_event_type event) = 0;
  // An armed CQ has received the CQE that it was armed for.
  virtual void on_completion_event() {}
  // A QP has failed by itself, and is about to enter the error state or SQE.
  virtual void on_qp_failure(const QpFailure& /*failure*/) {}
  // A QP has entered the error state, and is about to flush its WQEs.
  virtual void on_error_state() {}

 protected:
  ~Listener() = default;
};

}  // namespace rdmapmd::transport
