#include "models/connectx3/ethernet_port.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace rdmapmd::model::connectx3 {
namespace {

constexpr uint16_t kVlan = 0x8100, kRoceV1 = 0x8915;
constexpr uint8_t kNextIsBth = 0x1b;
constexpr size_t kTypeAt = 12, kIpAt = sizeof(wire::Ethernet), kTagSize = 4;

uint32_t icrc_of(const Arrival& packet) {
  const uint8_t* payload = &packet.frame[packet.headers + sizeof(wire::Bth)];
  Bytes masked(&packet.frame[kIpAt - 8], payload);
  std::fill_n(masked.begin(), 8, 0xff);
  const bool v6 = masked[8] >> 4 == 6;
  if (v6) masked[8] |= 0xf;
  for (const size_t at : v6 ? Bytes{1, 2, 3, 7} : Bytes{1, 8, 10, 11}) masked[8 + at] = 0xff;
  const size_t bth = masked.size() - sizeof(wire::Bth);
  if (packet.version == 2) masked[bth - 2] = masked[bth - 1] = 0xff;
  masked[bth + 4] = 0xff;
  return crc32_gzip_refl(crc32_gzip_refl(0, masked.data(), masked.size()), payload,
                         packet.end - packet.headers - sizeof(wire::Bth) - wire::kIcrcSize);
}

}  // namespace

Arrival parse_frame(Bytes tagged) {
  Arrival arrival{std::move(tagged)};
  Bytes& frame = arrival.frame;
  if (frame.size() < wire::kMinFrameSize) frame.resize(wire::kMinFrameSize);
  if (view<wire::Ethernet>(frame.data()).type == kVlan) {
    arrival.tag = view<Be16>(&frame[kIpAt]);
    frame.erase(frame.begin() + kTypeAt, frame.begin() + kTypeAt + kTagSize);
  }
  const wire::Ethernet& ethernet = view<wire::Ethernet>(frame.data());
  const auto& ip = view<wire::IpHeader>(&frame[kIpAt]);
  const bool v1 = ethernet.type == kRoceV1;
  const bool v4 = ethernet.type == wire::Ethernet::kIpv4;
  if (!v1 && !v4 && ethernet.type != wire::Ethernet::kIpv6) return arrival;
  const size_t headers =
      kIpAt + (v4 ? sizeof(wire::Ipv4) : sizeof(wire::Ipv6)) + (v1 ? 0 : sizeof(wire::Udp));
  const size_t end = kIpAt + (v4 ? size_t{ip.v4().length} : sizeof(wire::Ipv6) + ip.v6().payload_length);
  if (end > frame.size() || end < headers + sizeof(wire::Bth) + wire::kIcrcSize || ip.is_v6() == v4)
    return arrival;
  if ((v4 ? ip.v4().protocol : ip.v6().next_header) != (v1 ? kNextIsBth : wire::Ipv4::kUdp)) return arrival;
  if (v4 && ip.v4().sum() != 0xffff) return arrival;
  if (!v1 && view<wire::Udp>(&frame[headers - sizeof(wire::Udp)]).destination_port != wire::kRocePort)
    return arrival;
  std::tie(arrival.version, arrival.headers, arrival.end) = std::tuple(v1 ? 1U : 2U, headers, end);
  std::tie(arrival.source, arrival.destination, arrival.source_mac) =
      std::tuple(ip.source(), ip.destination(), ethernet.source);
  wire::Grh& grh = arrival.grh.emplace(wire::grh_of(ip));
  // Before an IPv4 header lies whatever the card had there.
  if (v4) std::fill_n(grh.begin(), sizeof grh - sizeof(wire::Ipv4), 0x66);
  return arrival;
}

void seal(Bytes& frame) {
  const Arrival packet = parse_frame(frame);
  if (packet.version == 0 || packet.end + (packet.tag ? kTagSize : 0) != frame.size())
    throw Violation("the headers are not those of a RoCE packet of {} bytes", frame.size());
  const uint32_t icrc = icrc_of(packet);
  std::memcpy(&frame[frame.size() - sizeof icrc], &icrc, sizeof icrc);
}

void EthernetPort::configure(Command& command) {
  require(command.variant == 1, "the port is an Ethernet one");
  const uint32_t part = command.modifier >> 8;
  const auto read = [&](const char* name, size_t size) {
    command.subject = name;
    return command.read(size);
  };
  if (part == 0) {
    const Block general = read("general", 40);
    if (general.has({3, 1, 0, 1})) mtu_ = general[{6, 2}];
    if (general.has({3, 1, 4, 1})) v2_enabled_ = general[{4, 1, 4, 3}] == 2;
    require(speaks_v2_ || !v2_enabled_, "this card has no RoCE v2");
  } else if (part == 2) {
    macs_ = read("macs", macs_.bytes.size());
  } else if (part == 3) {
    vlans_ = read("vlans", vlans_.bytes.size());
  } else {
    require(part == 5 || (part == 0xd && speaks_v2_), "there is no part {:#x}", part);
    set_gids(read("gids", gids_.size() * (part == 5 ? 16 : 32)), part == 5 ? 16 : 32);
  }
}

void EthernetPort::set_gids(const Block& table, size_t stride) {
  for (size_t i = 0; i < gids_.size(); ++i) {
    const size_t at = i * stride;
    gids_[i] = {table.raw<wire::Address>(at), stride == 32 && table[{at + 27, 1}] == 2 ? 2U : 1U};
    require(gids_[i].version == 1 || table.has({at + 26, 1}) != gids_[i].address.is_ipv4(),
            "GID {} has the wrong version of IP", i);
  }
}

void EthernetPort::start() {
  require(mtu_ != 0, "the port has no MTU yet");
  running = true;
  if (wiring.has_link) wiring.tell(true);
}

bool EthernetPort::route(Bytes& frame) {
  if (!fits(frame)) throw Violation("a frame of {} bytes is past the port's MTU", frame.size());
  const wire::Mac to = view<wire::Ethernet>(frame.data()).destination;
  if (owns(to) || (is_group(to) && parse_frame(frame).version != 0)) looped.push_back(frame);
  if (frame.size() < wire::kMinFrameSize) frame.resize(wire::kMinFrameSize);
  return !owns(to);
}

std::optional<Arrival> EthernetPort::admit(Bytes frame) {
  if (!fits(frame)) return std::nullopt;
  Arrival arrival = parse_frame(std::move(frame));
  const wire::Mac& to = view<wire::Ethernet>(arrival.frame.data()).destination;
  if (is_group(to) ? filters_multicast && to != wire::kBroadcastMac : !owns(to)) return std::nullopt;
  if (!takes(arrival.version) || (arrival.version == 2 && v2_udp_port_ != wire::kRocePort))
    return Arrival{.frame = arrival.frame, .tag = arrival.tag};
  const uint32_t icrc = icrc_of(arrival);
  if (std::memcmp(&icrc, &arrival.frame[arrival.end - sizeof icrc], sizeof icrc) != 0) return std::nullopt;
  const bool to_members =
      view<wire::Bth>(&arrival.frame[arrival.headers]).destination_qp() == wire::kMulticastQp;
  return to_members || owns(arrival.destination, arrival.version) ? std::optional(arrival) : std::nullopt;
}

bool EthernetPort::owns(const wire::Mac& mac) const {
  for (size_t at = 0; at < macs_.bytes.size(); at += 8)
    if (macs_.bytes[at] >> 7 != 0 && macs_.raw<wire::Mac>(at + 2) == mac) return true;
  return false;
}

bool EthernetPort::owns(const wire::Address& gid, unsigned version) const {
  return std::ranges::any_of(gids_,
                             [&](const Gid& each) { return each.address == gid && each.version == version; });
}

const EthernetPort::Gid& EthernetPort::gid(uint32_t index) const {
  require(index < gids_.size() && gids_[index].address != wire::Address{}, "GID {} is not set", index);
  return gids_[index];
}

wire::Mac EthernetPort::mac(uint32_t index) const {
  require(macs_.has({8 * size_t{index}, 1, 7}), "MAC {} is not set", index);
  return macs_.raw<wire::Mac>(8 * size_t{index} + 2);
}

uint16_t EthernetPort::vlan(uint32_t index) const {
  require(index < 128 && vlans_.has({4 * size_t{index}, 1, 7}), "VLAN {} is not set", index);
  return static_cast<uint16_t>(vlans_[{4 * size_t{index}, 4, 0, 12}]);
}

Bytes EthernetPort::frame_of(const Path& path, const wire::TxPacket& packet) const {
  const auto& [source, version] = gid(path.gid_index);
  const size_t rest = size_of(packet);
  require(takes(version), "RoCE v2 is not enabled on the port");
  const wire::Route route({mac(path.source), source.ipv4(), source}, path.destination, path.options);
  const size_t headers = version == 1 ? kIpAt + sizeof(wire::Ipv6) : route.size();
  Bytes frame(headers + rest);
  if (version == 1) {
    const auto& [unused, traffic_class, hops, flow] = path.options;
    view<wire::Ipv6>(&frame[kIpAt]) = {wire::Ipv6::kVersion6 | uint32_t{traffic_class} << 20 | flow,
                                       static_cast<uint16_t>(rest),
                                       kNextIsBth,
                                       hops,
                                       source,
                                       path.destination};
    view<wire::Ethernet>(frame.data()) = {{}, mac(path.source), kRoceV1};
  } else {
    route.write(frame.data(), frame.size());
  }
  view<wire::Ethernet>(frame.data()).destination = path.next_hop;
  write_packet(&frame[headers], packet);
  seal(frame);
  if (path.tag) {
    const Bytes tag = Block(kTagSize).set({0, 2}, kVlan).set({2, 2}, *path.tag).bytes;
    frame.insert(frame.begin() + kTypeAt, tag.begin(), tag.end());
  }
  return frame;
}

}  // namespace rdmapmd::model::connectx3
