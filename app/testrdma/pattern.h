#pragma once

#include <algorithm>
#include <random>

#include "queues.h"

namespace testrdma {

// The size of the buffer area at each end, through which the messages cycle.
inline constexpr uint32_t kArea = 256U << 10;

// The payload of all messages. Both ends generate the same random bytes, and each message of each QP starts
// at its own offset in them. So --verify costs the sender nothing, and detects a message that is out of
// order.
class Pattern {
 public:
  Pattern(const Adapter& adapter, const Workload& workload)
      : buffer_(adapter, size_t{kArea} + workload.size,
                IBV_ACCESS_LOCAL_WRITE | (remote_access_for(workload) & IBV_ACCESS_REMOTE_READ)) {
    std::mt19937 random(kArea);  // NOLINT(cert-msc51-cpp): both ends need the same bytes
    std::generate_n(buffer_.data(), size_t{kArea} + workload.size,
                    [&] { return static_cast<uint8_t>(random()); });
  }

  static uint32_t offset_of(uint32_t qp, uint64_t sequence) {
    return (qp * 40'503 + static_cast<uint32_t>(sequence) * 67) % kArea;
  }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

 private:
  Buffer buffer_;
};

}  // namespace testrdma
