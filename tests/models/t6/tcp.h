// The minimum of TCP that two models need: no options but the MSS, a fixed window, and go-back-N
// retransmission.
#pragma once

#include <chrono>
#include <deque>
#include <functional>

#include "models/t6/options.h"

namespace rdmapmd::model::t6 {

struct FourTuple {
  wire::Address local, peer;
  uint16_t local_port, peer_port;

  [[nodiscard]] uint16_t header_bytes() const { return local.is_ipv4() ? 40 : 60; }
  auto operator<=>(const FourTuple&) const = default;
};

struct Segment {
  static constexpr uint8_t kFin = 1, kSyn = 2, kReset = 4, kAck = 0x10;
  static constexpr uint32_t kNoVlan = 0xfff;

  // Parses a frame, with `tuple` as its receiver sees it. Returns nothing unless it is TCP with a valid
  // checksum.
  static std::optional<Segment> parse(const Bytes& frame);
  [[nodiscard]] Bytes to_frame(const wire::Mac& from, const wire::Mac& to, uint32_t vlan) const;

  [[nodiscard]] bool has(uint8_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] uint32_t end() const {
    return sequence + static_cast<uint32_t>(data.size()) + (has(kSyn | kFin) ? 1 : 0);
  }

  FourTuple tuple;
  uint8_t flags;
  uint32_t sequence, ack;
  Bytes data{};
  uint16_t mss = 0;
  size_t ip_offset = 0, tcp_offset = 0;  // header offsets in the received frame
};

// One connection's sequence numbers and retransmission queue.
class Tcp {
 public:
  using Clock = std::chrono::steady_clock;

  void send(uint8_t flags, Bytes data = {});
  [[nodiscard]] bool has_room() const { return unacked_.size() < 48; }
  [[nodiscard]] bool is_acknowledged(uint32_t sequence) const {
    return unacked_.empty() || static_cast<int32_t>(unacked_.front().sequence - sequence) >= 0;
  }
  // Processes a segment's ACK. Returns true if the segment also has the next data, SYN or FIN in sequence.
  bool take(const Segment& segment);
  // Retransmits on a timeout. Returns false once the retries are exhausted.
  bool run_timer(Clock::time_point now);
  void drop_unacked() { unacked_.clear(); }

  FourTuple tuple{};
  uint32_t send_next = 0, receive_next = 0;
  uint16_t mss = 0;
  std::function<void(const Segment&)> transmit;

 private:
  void retransmit_all();

  std::deque<Segment> unacked_;
  Clock::time_point timer_start_;
  unsigned timeouts_ = 0;
  bool fast_retransmitted_ = false;
};

}  // namespace rdmapmd::model::t6
