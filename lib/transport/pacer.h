// DCQCN's reaction point (Zhu and others, SIGCOMM 2015): the rate of a QP whose peer reports congestion.
#pragma once

#include "transport/context.h"

namespace rdmapmd::transport {

// It has no timer. It catches up with the time whenever it is used, so an idle QP costs nothing.
class Pacer {
 public:
  [[nodiscard]] bool limits() const { return rate_ < kLineRate; }
  // In bytes per nanosecond.
  [[nodiscard]] float rate() const { return rate_; }
  // No data leaves before this.
  [[nodiscard]] Time due() const { return due_; }

  void on_notification(Time now);
  void on_sent(uint32_t bytes, Time now);

 private:
  // A slower port is found in a few more cuts. At this rate pacing ends, so a faster one is not held back.
  static constexpr float kLineRate = 100.0F / 8;

  void catch_up(Time now);

  Time due_{};
  Time cut_at_{};
  Time raised_at_{};
  float rate_ = kLineRate;
  float target_ = kLineRate;
  float alpha_ = 1;     // how often the path has been congested of late
  uint32_t steps_ = 0;  // since the last cut
};

}  // namespace rdmapmd::transport
