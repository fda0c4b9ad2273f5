#pragma once

#include "sim/host.h"
#include "support/dice.h"

namespace rdmapmd::test {

// What may happen to a frame, in percent.
struct Weather {
  uint32_t loss = 0;
  uint32_t duplication = 0;
  uint32_t reordering = 0;
  uint32_t corruption = 0;
  Time cut_from = transport::kNever;  // in between, every frame is lost
  Time cut_until = transport::kNever;
  // No harm: what is for the second SRQ of XRC takes this much longer.
  Time lag{};
};

// Frames on their way between two hosts.
class Network {
 public:
  static constexpr Time kLatency = std::chrono::microseconds(5);

  Network(const Weather& weather, Dice& dice) : weather_(weather), dice_(dice) {}

  [[nodiscard]] Time next_arrival() const {
    return flying_.empty() ? transport::kNever : flying_.begin()->first;
  }
  // Frames that were lost, damaged, repeated or delayed.
  [[nodiscard]] uint32_t harmed() const { return harmed_; }

  [[nodiscard]] uint32_t repeated() const { return repeated_; }

  void send(Frame frame, Host& to, Time now) {
    const bool cut = now >= weather_.cut_from && now < weather_.cut_until;
    if (befalls(cut ? 100 : weather_.loss)) return;
    if (befalls(weather_.duplication)) {
      ++repeated_;
      flying_.emplace(now + detour(), Flight{frame, &to});
    }
    if (befalls(weather_.corruption))
      frame.bytes[dice_.below(frame.bytes.size())] ^= static_cast<uint8_t>(dice_.between(1, 255));
    if (is_for_second_srq(frame)) now += weather_.lag;
    flying_.emplace(now + (befalls(weather_.reordering) ? detour() : kLatency),
                    Flight{std::move(frame), &to});
  }

  void deliver(Time now) {
    for (; next_arrival() <= now; flying_.erase(flying_.begin()))
      flying_.begin()->second.to->deliver(flying_.begin()->second.frame, now);
  }

 private:
  struct Flight {
    Frame frame;
    Host* to;
  };

  static bool is_for_second_srq(const Frame& frame) {
    const uint8_t* bth = &frame.bytes[sizeof(wire::Ipv4UdpHeaders)];
    return wire::traits_of(view<wire::Bth>(bth).opcode).has_xrceth &&
           view<wire::Xrceth>(bth + sizeof(wire::Bth)).srq != 0;
  }

  bool befalls(uint32_t chance) {
    const bool befallen = dice_.percent(chance);
    harmed_ += befallen ? 1 : 0;
    return befallen;
  }
  // Some detours outlast the ACK timeout.
  Time detour() { return kLatency * dice_.between(1, dice_.among({3U, 20U, 400U})); }

  Weather weather_;
  Dice& dice_;
  uint32_t harmed_ = 0, repeated_ = 0;
  std::multimap<Time, Flight> flying_;
};

}  // namespace rdmapmd::test
