#include "wire/tcp.h"

#include <tuple>

namespace rdmapmd::wire {

namespace {

// The ones' complement sum of a segment and its pseudo-header. The 0xffff of an IPv4-mapped address adds
// nothing to such a sum, so one loop serves both IP versions.
uint16_t tcp_sum(const IpHeader& ip, std::span<const uint8_t> segment) {
  auto total = static_cast<uint32_t>(Tcp::kProtocol + segment.size());
  const Address source = ip.source(), destination = ip.destination();
  for (const std::span<const uint8_t> bytes : {segment, {source.bytes}, {destination.bytes}})
    for (size_t i = 0; i < bytes.size(); ++i) total += uint32_t{bytes[i]} << (i % 2 == 0 ? 8 : 0);
  return Ipv4::fold(total);
}

// Returns the frame's TCP segment, or an empty span unless it holds a whole one.
std::span<const uint8_t> segment_in(std::span<const uint8_t> frame, const IpHeader& ip) {
  const bool v6 = ip.is_v6();
  const size_t start = sizeof(Ethernet) + (v6 ? sizeof(Ipv6) : sizeof(Ipv4));
  const size_t end = v6 ? start + ip.v6().payload_length : sizeof(Ethernet) + ip.v4().length;
  const bool is_tcp = v6 ? ip.v6().next_header == Tcp::kProtocol
                         : ip.version_and_more == Ipv4::kVersion4NoOptions &&
                               ip.v4().protocol == Tcp::kProtocol &&
                               (ip.v4().fragment & Ipv4::kFragmentBits) == 0;
  return is_tcp && end >= start + sizeof(Tcp) && end <= frame.size() ? frame.subspan(start, end - start)
                                                                     : frame.first(0);
}

}  // namespace

std::optional<ControlFrame> tcp_reset_for(std::span<const uint8_t> frame, const LocalAddresses& self) {
  if (frame.size() < sizeof(Ethernet) + sizeof(Ipv6)) return std::nullopt;
  const auto& ethernet = view<Ethernet>(frame.data());
  const auto& ip = view<IpHeader>(&frame[sizeof ethernet]);
  const std::span segment = segment_in(frame, ip);
  if (segment.empty() || ethernet.type != (ip.is_v6() ? Ethernet::kIpv6 : Ethernet::kIpv4) ||
      ethernet.destination != self.mac ||
      ip.destination() != (ip.is_v6() ? self.ip6 : Address::of(self.ip)) || !ip.source().is_unicast() ||
      tcp_sum(ip, segment) != 0xffff)
    return std::nullopt;
  const auto& tcp = view<Tcp>(segment.data());
  if ((tcp.flags & Tcp::kReset) != 0) return std::nullopt;

  const auto tcp_at = static_cast<size_t>(segment.data() - frame.data());
  ControlFrame reset{.size = tcp_at + sizeof tcp};
  uint8_t* own_ip = &reset.bytes[sizeof ethernet];
  view<Ethernet>(reset.bytes.data()) = {ethernet.source, self.mac, ethernet.type};
  if (ip.is_v6()) {
    view<Ipv6>(own_ip) = {Ipv6::kVersion6, sizeof tcp, Tcp::kProtocol, 64, self.ip6, ip.source()};
  } else {
    auto& v4 = view<Ipv4>(own_ip) = {Ipv4::kVersion4NoOptions,
                                     0,
                                     sizeof(Ipv4) + sizeof tcp,
                                     0,
                                     Ipv4::kDontFragment,
                                     64,
                                     Tcp::kProtocol,
                                     0,
                                     self.ip,
                                     ip.v4().source};
    v4.checksum = static_cast<uint16_t>(~v4.sum());
  }
  const auto length = static_cast<uint32_t>(segment.size()) - (tcp.size >> 4) * 4U +
                      ((tcp.flags & (Tcp::kSyn | Tcp::kFin)) != 0 ? 1 : 0);
  auto& reply = view<Tcp>(&reset.bytes[tcp_at]) = {tcp.destination_port, tcp.source_port, tcp.ack, 0,
                                                   sizeof tcp << 2,      Tcp::kReset};
  if ((tcp.flags & Tcp::kAck) == 0)
    std::tie(reply.sequence, reply.ack, reply.flags) =
        std::tuple(0U, tcp.sequence + length, Tcp::kReset | Tcp::kAck);
  reply.checksum =
      static_cast<uint16_t>(~tcp_sum(view<IpHeader>(own_ip), {&reset.bytes[tcp_at], sizeof tcp}));
  return reset;
}

}  // namespace rdmapmd::wire
