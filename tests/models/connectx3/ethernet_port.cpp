#include "models/connectx3/ethernet_port.h"

#include <algorithm>

#include "models/connectx3/layout.h"

namespace rdmapmd::model::connectx3 {

void EthernetPort::configure(Command& command) {
  require(command.op_modifier == 1, "the port is an Ethernet one");
  const uint32_t modifier = command.in_modifier >> 8;
  const auto read = [&](const char* name, size_t size) {
    command.subject = name;
    return command.read_inbox(size);
  };
  if (modifier == SET_PORT_GENERAL) {
    const Block general = read("general", 40);
    if (general.has(port_general::kSetsMtu)) mtu_ = general[port_general::kMtu];
    if (general.has(port_general::kSetsRoceMode)) v2_enabled_ = general[port_general::kRoceMode] == 2;
    require(has_v2_ || !v2_enabled_, "this card has no RoCE v2");
  } else if (modifier == SET_PORT_MAC_TABLE) {
    macs_ = read("macs", macs_.bytes.size());
  } else if (modifier == SET_PORT_VLAN_TABLE) {
    vlans_ = read("vlans", vlans_.bytes.size());
  } else {
    require(modifier == SET_PORT_GID_TABLE || (modifier == SET_PORT_ROCE_ADDR && has_v2_),
            "SET_PORT has no modifier {:#x}", modifier);
    set_gids(read("gids", gids_.size() * (modifier == SET_PORT_GID_TABLE ? 16 : 32)),
             modifier == SET_PORT_GID_TABLE ? 16 : 32);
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
  if (wiring.has_link) wiring.raise_port_event(true);
}

bool EthernetPort::route(Bytes& frame) {
  if (!fits(frame)) throw Violation("a frame of {} bytes is past the port's MTU", frame.size());
  const wire::Mac to = view<wire::Ethernet>(frame.data()).destination;
  if (owns(to) || (is_multicast(to) && parse_frame(frame).version != 0)) loopback.push_back(frame);
  if (frame.size() < wire::kMinFrameSize) frame.resize(wire::kMinFrameSize);
  return !owns(to);
}

std::optional<RxFrame> EthernetPort::accept(Bytes frame) {
  if (!fits(frame)) return std::nullopt;
  RxFrame rx = parse_frame(std::move(frame));
  if (const unsigned vlan = rx.vlan_tag.value_or(0) & 0xfffU;
      vlan != 0 && !vlan_filter.has({size_t{4} * (127 - vlan / 32), 4, vlan % 32, 1}))
    return std::nullopt;
  const wire::Mac& to = view<wire::Ethernet>(rx.frame.data()).destination;
  if (is_multicast(to) ? filters_multicast && to != wire::kBroadcastMac : !owns(to)) return std::nullopt;
  if (!accepts_version(rx.version) || (rx.version == 2 && v2_udp_port_ != wire::kRocePort))
    return RxFrame{.frame = rx.frame, .vlan_tag = rx.vlan_tag};
  if (!has_valid_icrc(rx)) return std::nullopt;
  const bool is_multicast_qp =
      view<wire::Bth>(&rx.frame[rx.bth_offset]).destination_qp() == wire::kMulticastQp;
  return is_multicast_qp || owns(rx.destination, rx.version) ? std::optional(rx) : std::nullopt;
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

// The version of RoCE is the QP's, whatever the GID table says.
Bytes EthernetPort::build_frame(const Path& path, const wire::TxPacket& packet) const {
  const wire::Address& source = gid(path.gid_index).address;
  require(accepts_version(path.roce_version), "RoCE v2 is not enabled on the port");
  return build_roce_frame(mac(path.source), source, path, packet);
}

}  // namespace rdmapmd::model::connectx3
