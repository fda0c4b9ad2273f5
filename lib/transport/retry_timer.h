#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>

#include "transport/context.h"

namespace rdmapmd::transport {

// A reliable requester's one timer, and its retry counter. It only computes a deadline: the QP gives that to
// the timer wheel, and the requester acts when it has passed.
class RetryTimer {
 public:
  enum class Mode : uint8_t {
    off,
    // No packet in flight had AckReq. On expiry the requester sends an ACK probe, a packet that only asks for
    // an ACK. Probes are our own addition to the protocol: see Requester::send_probe().
    probe,
    // No loss has been seen yet, but the last packets of a burst may be lost, which no NAK would show. On
    // expiry the requester sends an ACK probe. If the answer acknowledges nothing, they are lost.
    tail_probe,
    // The path is known to lose packets, so the requester acts well before the local ACK timeout. This
    // is our own addition too, and does not count against retry_cnt.
    early_retry,
    // The local ACK timeout.
    ack,
    // The delay that an RNR NAK asked for.
    rnr,
  };

  [[nodiscard]] Mode mode() const { return mode_; }
  [[nodiscard]] Time deadline() const { return deadline_; }
  [[nodiscard]] bool probe_due() const { return probe_due_; }
  [[nodiscard]] bool has_probed() const { return early_retries_ != 0; }
  [[nodiscard]] bool is_last_retry() const { return retries_ == max_retries_; }
  [[nodiscard]] bool has_retried() const { return retries_ != 0; }

  void configure(const ibv_qp_attr& attributes) {
    max_retries_ = attributes.retry_cnt;
    timeout_log2_ = attributes.timeout;
  }
  void reset() {
    stop();
    on_progress();
    early_delay_code_ = 0;
    peer_exited_ = probe_due_ = false;
  }

  // Starts the wait before an ACK probe, while no response is due.
  void start_probe(Time longest, Time now) {
    Time delay = longest;
    if (timeout_log2_ != 0 && ack_timeout() < delay) delay = ack_timeout();
    if (early_delay_code_ != 0 && early_delay() < delay) delay = early_delay();
    set(Mode::probe, now + delay);
  }
  // Starts the wait for a response.
  void start(bool may_lose_tail, Time now) {
    const Time timeout = ack_timeout();
    const bool infinite = timeout_log2_ == 0;
    if (early_delay_code_ != 0 && early_delay() < (infinite ? kMaxEarlyDelay : timeout / 2)) {
      set(Mode::early_retry, now + early_delay());
    } else if (may_lose_tail && early_retries_ < kMaxTailProbes && retries_ == 0 &&
               timeout >= 4 * kTailProbeDelay * (early_retries_ + 1)) {
      set(Mode::tail_probe, now + kTailProbeDelay);
    } else {
      const int back_off_log2 = peer_exited_ ? 0 : std::min(retries_, kMaxBackOffLog2);
      set(Mode::ack, infinite ? kNever : now + timeout * (1 << back_off_log2));
    }
  }
  // An RNR NAK shows that the peer is alive, so it also clears the retry counter.
  void start_rnr(Time delay, Time now) {
    retries_ = 0;
    set(Mode::rnr, now + delay);
  }
  // Waits for another local ACK timeout, without counting a retry.
  void extend(Time now) { deadline_ = now + std::max(ack_timeout(), kMinExtension); }
  void stop() { set(Mode::off, kNever); }

  // Counts a retry. Returns false if retry_cnt is exceeded.
  [[nodiscard]] bool count_retry() { return retries_++ < max_retries_; }
  // Each early retry doubles the wait before the next.
  void count_early_retry() { ++early_retries_; }
  void on_progress() { retries_ = early_retries_ = 0; }

  // The mode stays `probe` until the probe is sent.
  void on_probe_timeout() {
    mode_ = Mode::probe;
    probe_due_ = true;
    deadline_ = kNever;
  }
  void set_probe_due(bool due) { probe_due_ = due; }
  // Turns early retries on. The delay of the first is rounded up by a quarter at most.
  void set_early_retry(Time delay) {
    const auto nanoseconds = static_cast<uint64_t>(std::clamp(delay, Time(16), kMaxEarlyDelay).count());
    const auto exponent = static_cast<unsigned>(std::bit_width(nanoseconds)) - 3;
    early_delay_code_ = static_cast<uint8_t>(4 * exponent + (nanoseconds >> exponent) - 3);
  }
  // Turns early retries on for a path whose round-trip time is not known.
  void expect_losses() {
    if (early_delay_code_ == 0) set_early_retry(std::chrono::milliseconds(1));
  }
  void stop_early_retries() { early_delay_code_ = 0; }
  // There is no back-off for a peer that has exited, so that the WQE fails sooner.
  void set_peer_exited(bool exited) { peer_exited_ = exited; }

 private:
  static constexpr Time kTimeoutUnit = std::chrono::nanoseconds(4096);
  static constexpr Time kTailProbeDelay = std::chrono::milliseconds(4);
  static constexpr uint8_t kMaxTailProbes = 3;  // a probe or its ACK may be lost too
  static constexpr Time kMaxEarlyDelay = std::chrono::seconds(1);
  static constexpr Time kMinExtension = std::chrono::milliseconds(1);
  // InfiniBand lets the timer take up to four times the QP's timeout, which leaves room to back off.
  static constexpr uint8_t kMaxBackOffLog2 = 2;

  [[nodiscard]] Time ack_timeout() const { return kTimeoutUnit * (int64_t{1} << timeout_log2_); }
  [[nodiscard]] Time early_delay() const {
    return Time(int64_t{4 + early_delay_code_ % 4} << (early_delay_code_ / 4 + early_retries_));
  }
  void set(Mode mode, Time deadline) {
    mode_ = mode;
    deadline_ = deadline;
  }

  Time deadline_ = kNever;
  Mode mode_ = Mode::off;
  uint8_t timeout_log2_ = 0;  // ibv_qp_attr::timeout, in which 0 means for ever
  uint8_t retries_ = 0;       // since the last progress
  uint8_t max_retries_ = 0;
  uint8_t early_retries_ = 0;
  uint8_t early_delay_code_ = 0;  // a floating-point number with two bits of mantissa, or 0 for off
  bool peer_exited_ = false;
  bool probe_due_ = false;
};

}  // namespace rdmapmd::transport
