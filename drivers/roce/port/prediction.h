#pragma once

#include "roce/port/rx_queue.h"
#include "wire/frame.h"
#include "wire/run.h"

namespace rdmapmd::roce {

// Header prediction in a burst of mbufs. A frame that has the headers of a valid one is valid too, so it
// needs no parsing, and the ICRCs of such frames are computed together.
class Prediction {
 public:
  // `first` is the packet in the first of `mbufs`. Returns the BTHs of the frames before the first that is
  // unlike it, or has a wrong ICRC. It returns none for a long payload, which is better checked while it is
  // copied.
  std::span<const wire::Bth* const> find_run(const wire::Packet& first, RxQueue::Burst mbufs) {
    if (first.size >= wire::IcrcKernel::kMinCopy || !wire::Run::may_start_with(first) || first.ip().is_v6())
      return {};
    const wire::HeaderTemplate like(bytes_of(*mbufs.front()).data());
    const uint16_t length = mbufs.front()->data_len;
    size_t count = 1;
    for (headers_[0] = first.header; count != mbufs.size(); ++count) {
      const std::span<const uint8_t> frame = bytes_of(*mbufs[count]);
      if (count + RxQueue::kPrefetchOffset < mbufs.size())
        RxQueue::prefetch(mbufs[count + RxQueue::kPrefetchOffset]);
      if (frame.size() != length || !like.matches(frame.data())) break;
      headers_[count] = &view<wire::Bth>(&frame[sizeof(wire::Ipv4UdpHeaders)]);
    }
    if (count == 1) return std::span(headers_).first(first.icrc_ok() ? 1 : 0);
    return std::span(headers_).first(
        first.icrc->count_valid(headers_.data(), count, first.size_before_icrc()));
  }

 private:
  std::array<const wire::Bth*, config::kBurst> headers_;
};

}  // namespace rdmapmd::roce
