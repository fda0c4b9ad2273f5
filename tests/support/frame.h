// Frames as tests see them: plain bytes, with an ICRC that is computed independently of the code under test.
#pragma once

#include <zlib.h>

#include <span>
#include <vector>

#include "wire/headers.h"
#include "wire/network.h"

namespace rdmapmd::test {

using Bytes = std::vector<uint8_t>;

// Computes the RoCE v2 ICRC with zlib. `frame` starts at the Ethernet header and ends just before the ICRC.
inline uint32_t reference_icrc(std::span<const uint8_t> frame) {
  Bytes masked(8, 0xff);
  masked.insert(masked.end(), frame.begin() + sizeof(wire::Ethernet), frame.end());
  // The ICRC masks the variant fields, which a router may change: the traffic class and flow label, the hop
  // limit, the checksums, and the BTH byte that holds FECN and BECN.
  const bool v6 = masked.at(8) >> 4 == 6;
  if (v6) masked.at(8) |= 0xf;
  for (const size_t at : v6 ? Bytes{1, 2, 3, 7, 46, 47, 52} : Bytes{1, 8, 10, 11, 26, 27, 32})
    masked.at(8 + at) = 0xff;
  return static_cast<uint32_t>(crc32_z(0, masked.data(), masked.size()));
}

// An Ethernet frame, with views of its headers.
struct Frame {
  Bytes bytes;

  // The Ethernet, IPv4 and UDP headers of an untagged RoCE v2 frame.
  wire::Ipv4UdpHeaders& ipv4_headers() { return view<wire::Ipv4UdpHeaders>(bytes.data()); }
  wire::Bth& bth() {
    constexpr size_t kAfterLrh = sizeof(wire::Ethernet) + 8;
    if (is_infiniband()) return view<wire::Bth>(&bytes.at(kAfterLrh + (has_grh() ? sizeof(wire::Grh) : 0)));
    return view<wire::Bth>(
        &bytes.at(is_roce_v1() ? sizeof(wire::Ethernet) + sizeof(wire::Grh) : sizeof(wire::Ipv4UdpHeaders)));
  }
  // The extended transport header after the BTH, such as the RETH, in a RoCE v2 frame over IPv4.
  template <class Header>
  Header& extension() {
    return view<Header>(&bytes.at(sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth)));
  }

  bool is_ipv4() { return ipv4_headers().ethernet.type == wire::Ethernet::kIpv4; }
  bool is_roce_v1() { return ipv4_headers().ethernet.type == 0x8915; }
  // The card models carry an InfiniBand packet in an Ethernet frame of this type.
  bool is_infiniband() { return ipv4_headers().ethernet.type == 0x88b5; }
  // Reads the LNH field of an InfiniBand packet's LRH.
  bool has_grh() { return (bytes.at(sizeof(wire::Ethernet) + 1) & 1) != 0; }
  uint32_t psn() { return bth().psn().value(); }

  // Recomputes the IP and UDP lengths, the IPv4 checksum and the ICRC after a change.
  Frame& update_checksums() {
    if (ipv4_headers().ethernet.type == wire::Ethernet::kIpv6) {
      auto& [ethernet, ip, udp] = view<wire::Ipv6UdpHeaders>(bytes.data());
      udp.length = ip.payload_length = static_cast<uint16_t>(bytes.size() - sizeof ethernet - sizeof ip);
    } else {
      auto& [ethernet, ip, udp] = ipv4_headers();
      ip.length = static_cast<uint16_t>(bytes.size() - sizeof ethernet);
      udp.length = static_cast<uint16_t>(ip.length - sizeof ip);
      ip.checksum = 0;
      ip.checksum = static_cast<uint16_t>(~ip.sum());
    }
    const uint32_t icrc = reference_icrc(std::span(bytes).first(bytes.size() - sizeof icrc));
    std::memcpy(&bytes[bytes.size() - sizeof icrc], &icrc, sizeof icrc);
    return *this;
  }
};

}  // namespace rdmapmd::test
