// Address resolution: ARP for IPv4, and neighbour discovery (RFC 4861) for IPv6.
#pragma once

#include <optional>
#include <span>

#include "wire/network.h"

namespace rdmapmd::wire {

// A short frame that a driver builds itself, such as an ARP reply or a TCP reset.
struct ControlFrame {
  static constexpr size_t kMaxSize = 86;

  std::array<uint8_t, kMaxSize> bytes;
  size_t size;
};

// An ARP request or reply, or a neighbour solicitation or advertisement.
struct NeighbourMessage {
  // Returns nothing unless the frame is a valid message whose sender has a unicast MAC address.
  static std::optional<NeighbourMessage> parse(std::span<const uint8_t> frame);
  static ControlFrame request(const LocalAddresses& self, const Address& target_ip);
  // Returns nothing unless this is a request for an address of `self`.
  [[nodiscard]] std::optional<ControlFrame> reply(const LocalAddresses& self) const;

  // The sender's addresses.
  Address address;
  Mac mac;
  std::optional<Address> target_ip;  // set only in a request
};

}  // namespace rdmapmd::wire
