#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

namespace rdmapmd::verbs {

// Doorbell batching for a program that streams sends but posts them one at a time. Its posts then share the
// work of transmitting, and on some links a system call.
//
// Verbs cannot say that more posts follow, so this guesses it. A run is a series of posts with no other call
// between them. Batching starts once enough runs have each ended with a poll. If the program then stops
// calling, its last posts wait for the progress thread. After such a delay, batching pauses for a multiple of
// the delay, and the multiple grows if delays recur.
class DoorbellBatcher {
 public:
  explicit DoorbellBatcher(uint32_t batch_size) : batch_size_(batch_size) {}

  // Counts a post. Returns true if a later call will ring its doorbell, and false if this post must ring it,
  // for the deferred posts too.
  [[gnu::always_inline]] bool defers_post() {
    ++run_;
    if (evidence_ < kEnoughEvidence) return false;
    if (deferred_++ == 0) first_deferred_at_ = Clock::now();
    if (deferred_ < batch_size_) return true;
    end_batch();
    return false;
  }

  [[nodiscard]] bool in_run() const { return run_ != 0; }
  [[nodiscard]] bool has_deferred() const { return deferred_ != 0; }
  // Ends a run of posts. Returns true if the caller must ring the doorbell.
  bool end_run(bool by_poll) {
    const uint32_t run = std::min(std::exchange(run_, 0), kEnoughEvidence);
    if (!by_poll || run < kMinRun)
      evidence_ = by_poll ? evidence_ / 2 : 0;
    else if (evidence_ >= kEnoughEvidence || Clock::now() >= paused_until_)
      evidence_ = std::min(evidence_ + run, 2 * kEnoughEvidence);
    return end_batch();
  }
  // The caller is about to transmit. Returns true if any post was deferred.
  bool end_batch() {
    if (std::exchange(deferred_, 0) == 0) return false;
    const Clock::time_point now = Clock::now();
    const Clock::duration delay = now - first_deferred_at_;
    if (delay <= kMaxDelay) {
      pause_factor_ = std::max(pause_factor_ - 1, 1);
    } else {
      pause_factor_ = std::min(2 * pause_factor_ + 8, kMaxPauseFactor);
      paused_until_ = now + std::min<Clock::duration>(delay * (pause_factor_ / 4), std::chrono::seconds(1));
      evidence_ = 0;
    }
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr uint32_t kMinRun = 4, kEnoughEvidence = 128;  // in posts
  static constexpr auto kMaxDelay = std::chrono::microseconds(10);
  static constexpr int kMaxPauseFactor = 1024;

  const uint32_t batch_size_;
  uint32_t run_ = 0, deferred_ = 0, evidence_ = 0;
  int pause_factor_ = 1;  // in quarters
  Clock::time_point first_deferred_at_, paused_until_;
};

}  // namespace rdmapmd::verbs
