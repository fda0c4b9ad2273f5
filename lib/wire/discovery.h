// Finding a neighbour's MAC address: ARP for IPv4, and neighbour discovery (RFC 4861) for IPv6.
#pragma once

#include <optional>
#include <span>

#include "wire/network.h"

namespace rdmapmd::wire {

struct Discovery {
  static constexpr size_t kLongestFrame = 86;

  struct Frame {
    std::array<uint8_t, kLongestFrame> bytes;
    size_t size;
  };

  // Nothing unless the frame is a valid question or answer from a single station.
  static std::optional<Discovery> parse(std::span<const uint8_t> frame);
  static Frame question(const Station& self, const Address& wanted);
  // Nothing unless this asks for an address of `self`.
  [[nodiscard]] std::optional<Frame> answer(const Station& self) const;

  // What either kind of message shows of its sender.
  Address address;
  Mac mac;
  std::optional<Address> wanted;
};

}  // namespace rdmapmd::wire
