// Frames as tests see them: plain bytes, with an ICRC that owes nothing to the code under test.
#pragma once

#include <zlib.h>

#include <span>
#include <vector>

#include "wire/headers.h"
#include "wire/network.h"

namespace rdmapmd::test {

using Bytes = std::vector<uint8_t>;

// `frame` ends where the ICRC goes.
inline uint32_t reference_icrc(std::span<const uint8_t> frame) {
  Bytes masked(8, 0xff);
  masked.insert(masked.end(), frame.begin() + sizeof(wire::Ethernet), frame.end());
  // The type of service, the time to live, both checksums and the BTH's congestion byte.
  for (const size_t at : {1U, 8U, 10U, 11U, 26U, 27U, 32U}) masked.at(8 + at) = 0xff;
  return static_cast<uint32_t>(crc32_z(0, masked.data(), masked.size()));
}

struct Frame {
  Bytes bytes;

  wire::Envelope& envelope() { return view<wire::Envelope>(bytes.data()); }
  wire::Bth& bth() { return view<wire::Bth>(&bytes.at(sizeof(wire::Envelope))); }
  template <class Header>
  Header& extension() {
    return view<Header>(&bytes.at(sizeof(wire::Envelope) + sizeof(wire::Bth)));
  }

  bool is_ipv4() { return envelope().ethernet.type == wire::Ethernet::kIpv4; }
  uint32_t psn() { return bth().psn().value(); }

  // Makes the lengths, the checksum and the ICRC right again after a change.
  Frame& seal() {
    auto& [ethernet, ip, udp] = envelope();
    ip.length = static_cast<uint16_t>(bytes.size() - sizeof ethernet);
    udp.length = static_cast<uint16_t>(ip.length - sizeof ip);
    ip.checksum = 0;
    ip.checksum = static_cast<uint16_t>(~ip.sum());
    const uint32_t icrc = reference_icrc(std::span(bytes).first(bytes.size() - sizeof icrc));
    std::memcpy(&bytes[bytes.size() - sizeof icrc], &icrc, sizeof icrc);
    return *this;
  }
};

}  // namespace rdmapmd::test
