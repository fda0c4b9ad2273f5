// As much of TCP as two models need: no options but the segment size, and a fixed window.
#pragma once

#include <chrono>
#include <deque>
#include <functional>

#include "models/t6/options.h"

namespace rdmapmd::model::t6 {

struct Ends {
  wire::Address local, peer;
  uint16_t local_port, peer_port;

  [[nodiscard]] uint16_t header_bytes() const { return local.is_ipv4() ? 40 : 60; }
  auto operator<=>(const Ends&) const = default;
};

struct Segment {
  static constexpr uint8_t kFin = 1, kSyn = 2, kReset = 4, kAck = 0x10;
  static constexpr uint32_t kNoVlan = 0xfff;

  // As its receiver sees it. Nothing unless it is TCP, with the right checksum.
  static std::optional<Segment> parse(const Bytes& frame);
  [[nodiscard]] Bytes to_frame(const wire::Mac& from, const wire::Mac& to, uint32_t vlan) const;

  [[nodiscard]] bool has(uint8_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] uint32_t end() const {
    return sequence + static_cast<uint32_t>(data.size()) + (has(kSyn | kFin) ? 1 : 0);
  }

  Ends ends;
  uint8_t flags;
  uint32_t sequence, ack;
  Bytes data{};
  uint16_t mss = 0;
  size_t ip_at = 0, tcp_at = 0;  // in the frame that it came in
};

class Tcp {
 public:
  using Clock = std::chrono::steady_clock;

  void send(uint8_t flags, Bytes data = {});
  [[nodiscard]] bool has_room() const { return flight_.size() < 48; }
  [[nodiscard]] bool is_acknowledged(uint32_t sequence) const {
    return flight_.empty() || static_cast<int32_t>(flight_.front().sequence - sequence) >= 0;
  }
  // Takes its acknowledgement. True if it also goes on from what has arrived.
  bool take(const Segment& segment);
  // False once the peer has been silent for too long.
  bool run_timer(Clock::time_point now);
  void forget_flight() { flight_.clear(); }

  Ends ends{};
  uint32_t send_next = 0, receive_next = 0;
  uint16_t mss = 0;
  std::function<void(const Segment&)> transmit;

 private:
  void go_back();

  std::deque<Segment> flight_;
  Clock::time_point since_;
  unsigned timeouts_ = 0;
  bool went_back_ = false;
};

}  // namespace rdmapmd::model::t6
