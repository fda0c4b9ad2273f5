// DCQCN's reaction point (Zhu and others, SIGCOMM 2015): the rate limiter of a QP that receives CNPs.
#pragma once

#include "transport/context.h"

namespace rdmapmd::transport {

// The pacer has no timer. It applies the rate increases that are due whenever it is used, so an idle QP costs
// nothing.
class Pacer {
 public:
  // Whether the rate is below the line rate, so that packets are paced.
  [[nodiscard]] bool is_limiting() const { return rate_ < kLineRate; }
  // The current rate, in bytes per nanosecond.
  [[nodiscard]] float rate() const { return rate_; }
  // The earliest time at which the next data packet may be sent.
  [[nodiscard]] Time due() const { return due_; }

  void on_cnp(Time now);
  void on_sent(uint32_t bytes, Time now);

 private:
  // Pacing starts from 100 Gb/s and ends there, so a faster port is not held back. A slower port only takes a
  // few more cuts.
  static constexpr float kLineRate = 100.0F / 8;

  void catch_up(Time now);

  Time due_{};
  Time cut_at_{};
  Time raised_at_{};
  float rate_ = kLineRate;
  float target_ = kLineRate;
  float alpha_ = 1;     // the estimate of how often the path is congested
  uint32_t steps_ = 0;  // rate increases since the last cut
};

}  // namespace rdmapmd::transport
