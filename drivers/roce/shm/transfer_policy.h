#pragma once

#include <algorithm>

#include "transport/context.h"

namespace rdmapmd::roce {

// Chooses between the ring and a direct transfer for the RDMA writes and reads to one peer, except the large
// ones. A ring is faster than a system call if its reader is polling, and ten times slower if the reader must
// first be woken. So a request goes by direct transfer, unless the peer is polling or the request is part of
// a stream that is long enough to pay for a wake-up.
class TransferPolicy {
 public:
  using Time = transport::Time;

  // See transport::DirectPath::prefers_direct().
  bool prefers_direct(uint32_t posted, bool peer_polls, Time now) {
    if (now - std::exchange(last_request_, now) >= kMaxStreamGap) end_run();
    if (posted >= kMinPosted)
      run_ = std::min(run_ + 1, 2 * kMaxRunNeeded);
    else if (now >= stream_until_)
      return !peer_polls || now < backoff_until_;
    if (run_ >= kWorthAWakeUp + (now < stream_until_ ? 0 : run_needed_))
      stream_until_ = now + kMaxStreamPause;
    return run_ <= run_needed_ && now >= stream_until_ && (!peer_polls || now < backoff_until_);
  }
  // Call this after a system call, so that its duration does not count as a gap in the stream.
  void after_system_call(Time now) { last_request_ = now; }

  // The peer did not read its ring: it may poll only now and then, or not be running. Its polling hint is
  // then ignored for a while, with exponential backoff.
  void on_recall(Time now) {
    backoff_ = now < backoff_until_ + backoff_ ? std::min(2 * backoff_, kMaxBackoff) : kMinBackoff;
    backoff_until_ = now + backoff_;
    end_run();
    stream_until_ = {};
  }

 private:
  static constexpr Time kMaxStreamGap = std::chrono::microseconds(3);
  // A stream pauses whenever its send queue is full.
  static constexpr Time kMaxStreamPause = std::chrono::microseconds(200);
  static constexpr uint32_t kMinPosted = 4;
  static constexpr uint32_t kMinRunNeeded = 4, kMaxRunNeeded = 64;
  static constexpr uint32_t kWorthAWakeUp = 16;
  static constexpr Time kMinBackoff = std::chrono::milliseconds(1), kMaxBackoff = std::chrono::seconds(1);

  // A ping-pong of unsignaled writes looks like a stream until it waits for the ring. So each wrong guess
  // doubles the number of requests that it takes to recognise a stream.
  void end_run() {
    if (run_ > run_needed_ && last_request_ >= stream_until_)
      run_needed_ = std::min(2 * run_needed_, kMaxRunNeeded);
    else if (run_ > run_needed_)
      run_needed_ = kMinRunNeeded;
    run_ = 0;
  }

  Time last_request_{}, stream_until_{};
  uint32_t run_ = 0;  // requests in a row that looked like a stream
  uint32_t run_needed_ = kMinRunNeeded;
  Time backoff_until_{}, backoff_{};
};

}  // namespace rdmapmd::roce
