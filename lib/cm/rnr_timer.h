// The min_rnr_timer of a QP that the CM connects.
#pragma once

#include <cstdint>

#include "wire/headers.h"

namespace rdmapmd::cm {

// 655 ms, which Linux always sets (cm_init_qp_rtr_attr).
inline constexpr uint8_t kLongRnrTimer = 0;

// `rnr_retry_count` is the number of RNR retries that we ask of the peer. A program that limits them relies
// on Linux's timer for the time to post a receive. If they are unlimited, a short timer only ends the wait
// sooner.
constexpr uint8_t rnr_timer_for(uint8_t rnr_retry_count) {
  constexpr uint8_t kShortRnrTimer = 12;  // 0.64 ms
  return rnr_retry_count == wire::kInfiniteRnrRetry ? kShortRnrTimer : kLongRnrTimer;
}

}  // namespace rdmapmd::cm
