// Builds RoCEv2 Ethernet frames from packets, and parses frames into packets.
#pragma once

#include <span>

#include "wire/packet.h"
#include "wire/route.h"

namespace rdmapmd::wire {

// The most bytes that an IP packet adds to a path MTU of payload. The worst case is an XRC RDMA WRITE Only
// with Immediate.
constexpr uint32_t max_ip_overhead(bool v6) {
  return (v6 ? sizeof(Ipv6) : sizeof(Ipv4)) + sizeof(Udp) + sizeof(Bth) + sizeof(Xrceth) + sizeof(Reth) +
         sizeof(uint32_t) + kIcrcSize;
}

inline size_t headers_size(const TxPacket& packet) {
  return packet.route->size() + sizeof(Bth) + packet.extension_size;
}

inline size_t frame_size(const TxPacket& packet) {
  return headers_size(packet) + packet.size + padding_for(packet.size) + kIcrcSize;
}

// The caller of write_frames() prefetches the start of this many frames, and write_frames() prefetches the
// rest.
inline constexpr size_t kPrefetchFrames = 8;

// Writes each packet, with its ICRC, to the frame of the same index, which must hold frame_size() bytes.
void write_frames(std::span<const TxPacket> packets, uint8_t* const* frames, const IcrcKernel& icrc);

// The same for a link on which the kernel chooses each packet's IPv4 identification, which the ICRC covers.
// It leaves the IPv4 checksum wrong.
void write_frames(std::span<const TxPacket> packets, uint8_t* const* frames, const uint16_t* ip_ids,
                  const IcrcKernel& icrc);

// For a zero-copy frame in several segments: writes the headers, and returns the ICRC of the whole packet.
// The payload must be contiguous, and of a size that IcrcKernel::can_copy() accepts.
uint32_t write_headers_with_icrc(const TxPacket& packet, uint8_t* headers, const IcrcKernel& icrc,
                                 const uint8_t* next_payload);

// What the parser found. Only for the first two does it fill in the Packet.
enum class FrameKind : uint8_t {
  roce,
  multicast,
  discovery,  // ARP, or ICMPv6, which may be neighbour discovery
  other_protocol,
  misaddressed,  // for another host
  malformed,
  wrong_pkey
};

// Parses a RoCEv2 packet from the UDP header on, whatever link carried it. `ip` is a whole IP packet with a
// valid header, and `bth_at` is the offset of the BTH in it.
inline FrameKind parse_ip_packet(std::span<const uint8_t> ip, size_t bth_at, const IcrcKernel& icrc,
                                 Packet& packet) {
  using enum FrameKind;
  const size_t size = ip.size();
  if (size < bth_at + sizeof(Bth) + kIcrcSize) return malformed;
  const size_t udp_length = view<Udp>(&ip[bth_at - sizeof(Udp)]).length;
  if (udp_length % 4 != 0 || udp_length != size - bth_at + sizeof(Udp)) return malformed;

  const auto& bth = view<Bth>(&ip[bth_at]);
  const OpcodeTraits traits = traits_of(bth.opcode);
  const size_t headers = bth_at + sizeof(Bth) + traits.extension_size;
  const size_t overhead = headers + bth.padding() + kIcrcSize;
  if (size < overhead || bth.version() != 0) return malformed;
  // Accept the P_Key of both full and limited members of the default partition.
  if ((bth.pkey | 0x8000) != kDefaultPkey) return wrong_pkey;

  packet = {ip.data(),
            &icrc,
            &bth,
            ip.data() + headers,
            static_cast<uint32_t>(size - overhead),
            traits,
            view<IpHeader>(ip.data()).congested()};
  return roce;
}

// The header bytes that the RoCE frames of all QPs between two IPv4 hosts can share. They run from the
// Ethernet header through the BTH's P_Key, without the UDP source port.
class HeaderTemplate {
 public:
  explicit HeaderTemplate(const uint8_t* frame) : own_{load(frame, 0), load(frame, 1), load(frame, 2)} {}

  [[nodiscard]] bool matches(const uint8_t* frame) const {
    static_assert(offsetof(Ipv4UdpHeaders, udp.source_port) == 34 &&
                  sizeof(Ipv4UdpHeaders) + offsetof(Bth, congestion_and_qp) == 46);
    constexpr Vector kShared{-1, 0, -1, -1, -1, -1, -1, 0};
    const auto difference = reinterpret_cast<Halves>((load(frame, 0) ^ own_[0]) | (load(frame, 1) ^ own_[1]) |
                                                     ((load(frame, 2) ^ own_[2]) & kShared));
    return (difference[0] | difference[1]) == 0;
  }

 private:
  using Vector [[gnu::vector_size(16)]] = int16_t;
  using Halves [[gnu::vector_size(16)]] = uint64_t;

  static Vector load(const uint8_t* frame, size_t index) {
    Vector bytes;
    std::memcpy(&bytes, frame + index * sizeof bytes, sizeof bytes);
    return bytes;
  }

  const Vector own_[3];  // NOLINT(modernize-avoid-c-arrays): a template argument would lose the attribute
};

// The slow path of parse_frame(), for all but a unicast IPv4 frame to `self`.
FrameKind parse_other_frame(std::span<const uint8_t> frame, const LocalAddresses& self,
                            const IcrcKernel& icrc, Packet& packet);

// Classifies a frame that `self` received, and describes it in `packet` if it is RoCE.
inline FrameKind parse_frame(std::span<const uint8_t> frame, const LocalAddresses& self,
                             const IcrcKernel& icrc, Packet& packet) {
  using enum FrameKind;
  if (frame.size() < sizeof(Ipv4UdpHeaders)) return malformed;
  const auto& [ethernet, ip, udp] = view<Ipv4UdpHeaders>(frame.data());
  if (ethernet.type != Ethernet::kIpv4) [[unlikely]]
    return parse_other_frame(frame, self, icrc, packet);
  if (ip.protocol != Ipv4::kUdp) return other_protocol;
  if (ip.version_and_size != Ipv4::kVersion4NoOptions || (ip.fragment & Ipv4::kFragmentBits) != 0)
    return malformed;
  if (udp.destination_port != kRocePort) return other_protocol;
  // A short frame is padded on the wire, so only the IP length tells where the ICRC is.
  const size_t size = sizeof(Ethernet) + ip.length;
  if (ip.sum() != 0xffff || size > frame.size()) return malformed;
  if (ip.destination != self.ip || std::memcmp(&ethernet.destination, &self.mac, sizeof(Mac)) != 0)
      [[unlikely]]
    return parse_other_frame(frame.first(size), self, icrc, packet);
  return parse_ip_packet(frame.subspan(sizeof(Ethernet), ip.length), sizeof(Ipv4) + sizeof(Udp), icrc,
                         packet);
}

}  // namespace rdmapmd::wire
