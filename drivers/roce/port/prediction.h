// Header prediction in a burst of mbufs. A frame that has the headers of a valid one is valid too, so it
// needs no parsing.
#pragma once

#include "roce/port/rx_queue.h"
#include "wire/frame.h"
#include "wire/run.h"

namespace rdmapmd::roce {

// Header prediction for a run of short messages, whose ICRCs are computed together.
class RunPrediction {
 public:
  // `first` is the packet in the first of `mbufs`. Returns the BTHs of the leading frames that match its
  // headers and have a valid ICRC. It returns none for a long payload, which is better checked while it is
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

// Where the payload is in a frame or an attached chain, if it has IPv4 and no extension headers.
inline const uint8_t* payload_after_bth(const rte_mbuf& mbuf) {
  return mbuf.nb_segs != 1 ? bytes_of(*mbuf.next).data()
                           : bytes_of(mbuf).data() + sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth);
}

// Header prediction for the middle packets of one long message.
class MiddlePrediction {
 public:
  static bool may_start_with(const wire::Packet& packet) {
    return packet.is_plain_middle() && !packet.ip().is_v6();
  }

  MiddlePrediction(const wire::Packet& first, const rte_mbuf& mbuf)
      : like_(bytes_of(mbuf).data()), first_(mbuf), destination_qp_(first.bth().congestion_and_qp) {}

  // `packet` starts as a copy of the first. Returns true, and points it at this frame, if the frame has the
  // first's headers and destination QP.
  bool parse(const rte_mbuf& mbuf, wire::Packet& packet) const {
    const uint8_t* frame = bytes_of(mbuf).data();
    if (mbuf.pkt_len != first_.pkt_len || mbuf.data_len != first_.data_len || !like_.matches(frame))
      return false;
    packet.ip_header = frame + sizeof(wire::Ethernet);
    packet.header = &view<wire::Bth>(frame + sizeof(wire::Ipv4UdpHeaders));
    packet.payload = payload_after_bth(mbuf);
    if (mbuf.nb_segs != 1) packet.separate_icrc = bytes_of(*mbuf.next->next).data();
    return packet.bth().congestion_and_qp == destination_qp_;
  }

 private:
  const wire::HeaderTemplate like_;
  const rte_mbuf& first_;
  const Be32 destination_qp_;
};

}  // namespace rdmapmd::roce
