// RoCEv2 frames over IPv4: packets into frames, and frames into packets.
#pragma once

#include <span>

#include "wire/packet.h"

namespace rdmapmd::wire {

// The most that an IP packet adds to a path MTU of payload: a write with immediate data, in one packet.
inline constexpr size_t kMaxIpOverhead =
    sizeof(Ipv4) + sizeof(Udp) + sizeof(Bth) + sizeof(Reth) + sizeof(uint32_t) + kIcrcSize;

// The envelope of one connection's frames, built once.
class Route {
 public:
  struct Options {
    uint16_t source_port = 0xc000;
    uint8_t type_of_service = 0;
    uint8_t time_to_live = 64;
  };

  Route() = default;
  Route(const Station& from, const Station& to, const Options& options)
      : envelope_{.ethernet = {to.mac, from.mac, Ethernet::kIpv4},
                  .ip = {.version_and_size = Ipv4::kVersion4NoOptions,
                         .type_of_service = options.type_of_service,
                         .length = 0,
                         .id = 0,  // RFC 6864: any value will do where fragments are forbidden
                         .fragment = Ipv4::kDontFragment,
                         .time_to_live = options.time_to_live,
                         .protocol = Ipv4::kUdp,
                         .checksum = 0,
                         .source = from.ip,
                         .destination = to.ip},
                  .udp = {options.source_port, kRocePort, 0, 0}},
        ip_sum_(envelope_.ip.sum()) {}

  [[nodiscard]] Ipv4Address peer() const { return envelope_.ip.destination; }
  [[nodiscard]] const Mac& next_hop() const { return envelope_.ethernet.destination; }
  void set_next_hop(const Mac& mac) { envelope_.ethernet.destination = mac; }

  void write(uint8_t* frame, size_t frame_size) const {
    const auto ip_length = static_cast<uint16_t>(frame_size - sizeof(Ethernet));
    auto& envelope = view<Envelope>(frame);
    envelope = envelope_;
    envelope.ip.length = ip_length;
    envelope.ip.checksum = static_cast<uint16_t>(~Ipv4::fold(uint32_t{ip_sum_} + ip_length));
    envelope.udp.length = static_cast<uint16_t>(ip_length - sizeof(Ipv4));
  }

 private:
  Envelope envelope_{};
  uint16_t ip_sum_ = 0;
};

inline size_t headers_size(const Outgoing& packet) {
  return sizeof(Envelope) + sizeof(Bth) + packet.extension_size;
}

inline size_t frame_size(const Outgoing& packet) {
  return headers_size(packet) + packet.size + padding_for(packet.size) + kIcrcSize;
}

// Writes each packet, with its ICRC, to the frame of the same index. A frame has room for frame_size() bytes.
void write_frames(std::span<const Outgoing> packets, uint8_t* const* frames, const IcrcKernel& icrc);

enum class FrameKind : uint8_t { roce, arp, other_protocol, misaddressed, malformed, wrong_pkey };

// Sorts a frame that `self` received, and describes it in `packet` if it is RoCE.
inline FrameKind parse_frame(std::span<const uint8_t> frame, const Station& self, const IcrcKernel& icrc,
                             Packet& packet) {
  using enum FrameKind;
  if (frame.size() < sizeof(Envelope)) return malformed;
  const auto& [ethernet, ip, udp] = view<Envelope>(frame.data());
  if (ethernet.type != Ethernet::kIpv4) return ethernet.type == Ethernet::kArp ? arp : other_protocol;
  if (ip.protocol != Ipv4::kUdp) return other_protocol;
  if (ip.version_and_size != Ipv4::kVersion4NoOptions || (ip.fragment & Ipv4::kFragmentBits) != 0)
    return malformed;
  if (udp.destination_port != kRocePort) return other_protocol;
  if (ip.sum() != 0xffff) return malformed;
  if (ip.destination != self.ip || std::memcmp(&ethernet.destination, &self.mac, sizeof(Mac)) != 0)
    return misaddressed;

  // A short frame is padded on the wire, so only the IP length tells where the ICRC is.
  const size_t size = sizeof(Ethernet) + ip.length;
  if (size > frame.size() || size < sizeof(Envelope) + sizeof(Bth) + kIcrcSize) return malformed;
  if (ip.length % 4 != 0 || udp.length != ip.length - sizeof(Ipv4)) return malformed;

  const auto& bth = view<Bth>(frame.data() + sizeof(Envelope));
  const OpcodeTraits traits = traits_of(bth.opcode);
  const size_t headers = sizeof(Envelope) + sizeof(Bth) + traits.extension_size;
  const size_t overhead = headers + bth.padding() + kIcrcSize;
  if (size < overhead || bth.version() != 0) return malformed;
  // Full and limited members of the default partition may both talk to us.
  if ((bth.pkey | 0x8000) != kDefaultPkey) return wrong_pkey;

  packet = {frame.data(), &icrc, frame.data() + headers, static_cast<uint32_t>(size - overhead), traits};
  return roce;
}

}  // namespace rdmapmd::wire
