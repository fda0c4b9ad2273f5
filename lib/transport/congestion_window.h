#pragma once

#include <algorithm>

#include "transport/scoreboard.h"

namespace rdmapmd::transport {

// The round-trip time, smoothed as in RFC 6298. One transmission is timed at a time.
class RttEstimator {
 public:
  using Serial = Scoreboard::Serial;

  [[nodiscard]] bool is_timing() const { return timed_ != 0; }
  void start(Serial serial, Time now) {
    timed_ = serial;
    sent_at_ = now;
  }
  void cancel() { timed_ = 0; }
  void on_arrival(Serial serial, bool is_read_response, Time now) {
    if (timed_ == 0 || serial < timed_) return;
    timed_ = 0;
    const Time sample = now - sent_at_;
    const bool is_first = !std::exchange(has_sample_, true);
    variation_ = is_first ? sample / 2 : (3 * variation_ + std::chrono::abs(smoothed_ - sample)) / 4;
    smoothed_ = is_first ? sample : (7 * smoothed_ + sample) / 8;
    // A read response may have left before the timed packet arrived, which makes the sample too short. So
    // such a sample lowers the minimum only as far as the previous sample agrees.
    if (!is_read_response || !is_first)
      min_rtt_ = std::min(min_rtt_, is_read_response ? std::max(sample, last_sample_) : sample);
    // A sample is too long if the timed packet was lost, so latest() rises only after two long samples in a
    // row.
    latest_ = std::min({sample, std::exchange(last_sample_, sample), smoothed_});
    highest_ = std::max(highest_, latest_);
  }

  // How long to wait for a response before sending an ACK probe.
  [[nodiscard]] Time probe_timeout() const {
    if (!has_sample_) return std::chrono::milliseconds(1);
    return smoothed_ + std::max<Time>(4 * variation_, std::chrono::microseconds(10));
  }
  // Whether the smoothed RTT shows a long queue on the path. The threshold is above the delay that batching
  // and polling add at the two hosts.
  [[nodiscard]] bool shows_long_queue() const {
    return min_rtt_ != kNever && smoothed_ > 2 * min_rtt_ + std::chrono::microseconds(500);
  }
  // Whether the latest RTT shows any queue on the path. A smaller delay is only jitter, or the time that
  // `window` packets wait in their own host.
  [[nodiscard]] bool shows_queue(uint32_t window) const {
    return min_rtt_ != kNever && latest_ > min_rtt_ + Time(200) * std::max(window, 10U);
  }
  [[nodiscard]] Time latest() const { return latest_; }
  [[nodiscard]] Time highest() const { return highest_; }

 private:
  Serial timed_ = 0;
  bool has_sample_ = false;
  Time sent_at_{}, last_sample_{}, latest_{}, smoothed_{}, variation_{}, min_rtt_ = kNever, highest_{};
};

// Congestion control by loss, for paths on which nothing sets ECN marks. It limits the packets in flight, by
// additive increase and multiplicative decrease.
//
// With selective retransmission, a smaller window is no help against random loss. So a loss counts as
// congestion only if a long queue comes with it, or if a buffer has overflowed.
class CongestionWindow {
 public:
  using Serial = Scoreboard::Serial;

  [[nodiscard]] uint32_t packets() const { return packets_; }
  // The last transmission before the latest cut. Packets up to it were sent under the larger window, so
  // losing them causes no further cut.
  [[nodiscard]] Serial last_before_cut() const { return last_before_cut_; }

  // Additive increase: the window grows by one step for every two windows of delivered packets. The step is
  // one packet after a cut, and gains another every 16 steps.
  void on_delivered(uint32_t count) {
    tolerance_ += count;
    growth_ += count;
    if (growth_ < 2 * packets_ || packets_ == SendWindow::kSize) return;
    growth_ = 0;
    packets_ = std::min(packets_ + 1 + increases_++ / 16, SendWindow::kSize);
  }

  // Call this after each round of loss detection. Returns true if it has cut the window.
  bool on_losses(Scoreboard::Losses losses, const RttEstimator& rtt, Serial last_sent) {
    tolerance_ = std::min(tolerance_ - kDeliveriesPerLoss * losses.recent, kMaxTolerance);
    const bool is_congested = losses.recent != 0 && (is_overflow(rtt) || rtt.shows_long_queue());
    if (is_congested) cut(last_sent);
    // One cut is not enough after a burst that far exceeded the path's capacity. So the window also shrinks
    // to the number of packets that got through.
    const uint32_t overflow = losses.earlier + (is_congested ? losses.recent : 0);
    survivors_ -= std::min(overflow, survivors_);
    if (overflow != 0) packets_ = std::clamp(survivors_, kMinPackets, packets_);
    return is_congested;
  }

  void cut(Serial last_sent) {
    survivors_ = packets_;
    packets_ = std::max(packets_ * 7 / 10, kMinPackets);
    last_before_cut_ = last_sent;
    tolerance_ = std::max(tolerance_, 2 * kDeliveriesPerLoss);
    growth_ = increases_ = 0;
  }

 private:
  static constexpr uint32_t kMinPackets = 2;
  // `tolerance_` is a token bucket: a delivery adds one token, and a loss takes ten. Losses count as dense
  // when it is overdrawn, which takes eight losses more than a rate of one packet in eleven.
  static constexpr int64_t kDeliveriesPerLoss = 10, kMaxTolerance = 8 * kDeliveriesPerLoss;

  // Whether a loss looks like a buffer overflow. A buffer overflows only when it is full, so the RTT is then
  // near the path's highest. Dense losses set `full_rtt_`, the estimate of that RTT. They may have been
  // random, so each loss that does not look like an overflow raises the estimate a little.
  bool is_overflow(const RttEstimator& rtt) {
    if (tolerance_ < 0) {
      full_rtt_ = rtt.latest();
      return true;
    }
    const bool is_full = rtt.shows_queue(packets_) && 4 * rtt.latest() >= 3 * full_rtt_;
    full_rtt_ = std::min(is_full ? std::max(full_rtt_, rtt.latest()) : full_rtt_ * 17 / 16, rtt.highest());
    return is_full;
  }

  uint32_t packets_ = SendWindow::kSize;
  uint32_t growth_ = 0;     // deliveries since the window last changed
  uint32_t increases_ = 0;  // since the last cut
  uint32_t survivors_ = 0;  // the window before the last cut, less its lost packets
  int64_t tolerance_ = kMaxTolerance;
  Time full_rtt_{};  // the round trip when the path's buffer is full
  Serial last_before_cut_ = 0;
};

}  // namespace rdmapmd::transport
