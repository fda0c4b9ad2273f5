#pragma once

#include <rte_cycles.h>

#include "transport/context.h"

namespace rdmapmd::roce {

using transport::Time;

// The time stamp counter, in the transport's unit.
class Clock {
 public:
  [[nodiscard]] Time now() const {
    return Time(static_cast<int64_t>((static_cast<__uint128_t>(rte_rdtsc()) * nanoseconds_per_tick_) >>
                                     kFractionBits));
  }

 private:
  static constexpr unsigned kFractionBits = 32;
  uint64_t nanoseconds_per_tick_ = (uint64_t{std::nano::den} << kFractionBits) / rte_get_tsc_hz();
};

}  // namespace rdmapmd::roce
