#include "models/mellanox/roce.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace rdmapmd::model::mellanox {
namespace {

constexpr uint16_t kVlan = 0x8100, kRoceV1 = 0x8915;
constexpr uint8_t kNextIsBth = 0x1b;
constexpr size_t kEtherTypeOffset = 12, kIpOffset = sizeof(wire::Ethernet), kTagSize = 4;

// The ICRC covers eight bytes of ones in place of an LRH, and then the packet with its variant fields as
// ones.
uint32_t icrc_of(const RxFrame& packet) {
  const uint8_t* payload = &packet.frame[packet.bth_offset + sizeof(wire::Bth)];
  Bytes masked(&packet.frame[kIpOffset - 8], payload);
  std::fill_n(masked.begin(), 8, 0xff);
  const bool v6 = masked[8] >> 4 == 6;
  if (v6) masked[8] |= 0xf;
  for (const size_t at : v6 ? Bytes{1, 2, 3, 7} : Bytes{1, 8, 10, 11}) masked[8 + at] = 0xff;
  const size_t bth = masked.size() - sizeof(wire::Bth);
  if (packet.version == 2) masked[bth - 2] = masked[bth - 1] = 0xff;
  masked[bth + 4] = 0xff;
  return crc32_gzip_refl(crc32_gzip_refl(0, masked.data(), masked.size()), payload,
                         packet.end - packet.bth_offset - sizeof(wire::Bth) - wire::kIcrcSize);
}

}  // namespace

RxFrame parse_frame(Bytes tagged) {
  RxFrame rx{std::move(tagged)};
  Bytes& frame = rx.frame;
  if (frame.size() < wire::kMinFrameSize) frame.resize(wire::kMinFrameSize);
  if (view<wire::Ethernet>(frame.data()).type == kVlan) {
    rx.vlan_tag = view<Be16>(&frame[kIpOffset]);
    frame.erase(frame.begin() + kEtherTypeOffset, frame.begin() + kEtherTypeOffset + kTagSize);
  }
  const wire::Ethernet& ethernet = view<wire::Ethernet>(frame.data());
  const auto& ip = view<wire::IpHeader>(&frame[kIpOffset]);
  const bool v1 = ethernet.type == kRoceV1;
  const bool v4 = ethernet.type == wire::Ethernet::kIpv4;
  if (!v1 && !v4 && ethernet.type != wire::Ethernet::kIpv6) return rx;
  const size_t headers =
      kIpOffset + (v4 ? sizeof(wire::Ipv4) : sizeof(wire::Ipv6)) + (v1 ? 0 : sizeof(wire::Udp));
  const size_t end = kIpOffset + (v4 ? size_t{ip.v4().length} : sizeof(wire::Ipv6) + ip.v6().payload_length);
  if (end > frame.size() || end < headers + sizeof(wire::Bth) + wire::kIcrcSize || ip.is_v6() == v4)
    return rx;
  if ((v4 ? ip.v4().protocol : ip.v6().next_header) != (v1 ? kNextIsBth : wire::Ipv4::kUdp)) return rx;
  if (v4 && ip.v4().sum() != 0xffff) return rx;
  if (!v1 && view<wire::Udp>(&frame[headers - sizeof(wire::Udp)]).destination_port != wire::kRocePort)
    return rx;
  std::tie(rx.version, rx.bth_offset, rx.end) = std::tuple(v1 ? 1U : 2U, headers, end);
  std::tie(rx.source, rx.destination, rx.source_mac) =
      std::tuple(ip.source(), ip.destination(), ethernet.source);
  wire::Grh& grh = rx.grh.emplace(wire::grh_of(ip));
  // The 20 bytes of the GRH before an IPv4 header are undefined, so the model fills them with junk.
  if (v4) std::fill_n(grh.begin(), sizeof grh - sizeof(wire::Ipv4), 0x66);
  return rx;
}

void fill_icrc(Bytes& frame) {
  const RxFrame packet = parse_frame(frame);
  if (packet.version == 0 || packet.end + (packet.vlan_tag ? kTagSize : 0) != frame.size())
    throw Violation("the headers are not those of a RoCE packet of {} bytes", frame.size());
  const uint32_t icrc = icrc_of(packet);
  std::memcpy(&frame[frame.size() - sizeof icrc], &icrc, sizeof icrc);
}

bool has_valid_icrc(const RxFrame& rx) {
  const uint32_t icrc = icrc_of(rx);
  return std::memcmp(&icrc, &rx.frame[rx.end - sizeof icrc], sizeof icrc) == 0;
}

void insert_vlan_tag(Bytes& frame, uint16_t tag) {
  const Bytes bytes = Block(kTagSize).set({0, 2}, kVlan).set({2, 2}, tag).bytes;
  frame.insert(frame.begin() + kEtherTypeOffset, bytes.begin(), bytes.end());
}

Bytes build_roce_frame(const wire::Mac& mac, const wire::Address& source, const Path& path,
                       const wire::TxPacket& packet) {
  const unsigned version = path.roce_version;
  const size_t rest = size_of(packet);
  const wire::Route route({mac, source.ipv4(), source}, path.destination, path.options);
  const size_t headers = version == 1 ? kIpOffset + sizeof(wire::Ipv6) : route.size();
  Bytes frame(headers + rest);
  if (version == 1) {
    const auto& [unused, traffic_class, hops, flow] = path.options;
    view<wire::Ipv6>(&frame[kIpOffset]) = {wire::Ipv6::kVersion6 | uint32_t{traffic_class} << 20 | flow,
                                           static_cast<uint16_t>(rest),
                                           kNextIsBth,
                                           hops,
                                           source,
                                           path.destination};
    view<wire::Ethernet>(frame.data()) = {{}, mac, kRoceV1};
  } else {
    route.write(frame.data(), frame.size());
  }
  view<wire::Ethernet>(frame.data()).destination = path.next_hop;
  write_packet(&frame[headers], packet);
  fill_icrc(frame);
  if (path.vlan_tag) insert_vlan_tag(frame, *path.vlan_tag);
  return frame;
}

}  // namespace rdmapmd::model::mellanox
