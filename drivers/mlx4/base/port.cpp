#include "mlx4/base/port.h"

#include "wire/frame.h"

namespace rdmapmd::mlx4 {
namespace {

constexpr size_t kTableSize = 128;
// The two before it stand for no tag, and for an unknown one.
constexpr uint8_t kVlanIndex = 2;
constexpr uint32_t kGeneralPart = 0, kMacsPart = 2, kVlansPart = 3, kGidsPart = 5, kTypedGidsPart = 0xd;

struct Facts {
  static constexpr uint8_t kUp = 0x80, kEthernet = 2, k56Gbit = 0x20, k40Gbit = 0x40;

  uint8_t flags, path_mtu;
  Be16 mtu;
  uint8_t unused0, speed;
  Unused<12> unused1;
  wire::Mac mac;
};
static_assert(offsetof(Facts, mac) == 0x12);

struct General {
  static constexpr uint8_t kMtuAndPause = 7, kRoceMode = 0x10, kBothVersions = 0x20, kPause = 0x80;

  Unused<3> unused0;
  uint8_t given, roce_mode, unused1;
  Be16 frame_size;
  uint8_t send_pause;
  Unused<3> unused2;
  uint8_t heed_pause;
};

struct TypedGid {
  wire::Address gid;
  Unused<10> unused0;
  uint8_t is_ipv6, version;
  Unused<4> unused1;
};

struct DeviceSettings {
  static constexpr uint32_t kRocePort = 1 << 3;

  Be32 given;
  Unused<18> unused;
  Be16 roce_port;
};

}  // namespace

Port::Port(Hca& hca, PortSettings wanted)
    : hca_(hca),
      number(static_cast<uint8_t>(wanted.number)),
      mac(own_mac()),
      settings(completed(std::move(wanted))),
      path_mtu(largest_path_mtu()),
      running_(start()) {}

wire::Mac Port::own_mac() const {
  if (number > hca_.can.ports)
    throw Failure(EINVAL, "devarg port is {}, and the card has {}", number, hca_.can.ports);
  return hca_.commands.ask<Facts>({Opcode::QUERY_PORT, number}).mac;
}

PortSettings Port::completed(PortSettings wanted) const {
  const auto facts = hca_.commands.ask<Facts>({Opcode::QUERY_PORT, number});
  if ((facts.flags & Facts::kEthernet) == 0) throw Failure(ENODEV, "port {} cannot run Ethernet", number);
  if (wanted.mtu + kFrameOverhead > facts.mtu)
    throw Failure(EINVAL, "devarg mtu is {}, and the port carries {}", wanted.mtu,
                  facts.mtu - kFrameOverhead);
  if (wanted.roce == 2 && !hca_.can.roce_v2)
    throw Failure(EINVAL, "this card has no RoCE v2: that needs a ConnectX-3 Pro");
  if (wanted.roce == 0) wanted.roce = hca_.can.roce_v2 ? 2 : 1;
  if (!wanted.has_ipv6()) wanted.subnets.push_back(Subnet::link_local(mac));
  return wanted;
}

ibv_mtu Port::largest_path_mtu() const {
  const auto fitting = std::bit_width(settings.mtu - wire::max_ip_overhead(true)) - 8;
  return std::min(static_cast<ibv_mtu>(std::min<int>(static_cast<int>(fitting), IBV_MTU_4096)),
                  status().most_mtu);
}

template <class Layout>
void Port::set(uint32_t part, const Layout& layout) {
  constexpr uint8_t kEthernet = 1;
  hca_.commands.run({Opcode::SET_PORT, part << 8 | number, kEthernet}, bytes_of(layout));
}

void Port::set_gids() {
  std::array<wire::Address, kTableSize> plain{};
  std::array<TypedGid, kTableSize> typed{};
  for (size_t i = 0; i < settings.subnets.size(); ++i) {
    plain[i] = typed[i].gid = settings.subnets[i].address;
    typed[i].is_ipv6 = speaks_v2() && !plain[i].is_ipv4();
    typed[i].version = speaks_v2() ? 2 : 0;
  }
  if (hca_.can.roce_v2)
    set(kTypedGidsPart, typed);
  else
    set(kGidsPart, plain);
}

// Pause frames are on, as under Linux: these cards recover slowly from loss.
Lease Port::start() {
  constexpr uint8_t kNoFilter = 1;
  const bool both = hca_.can.roce_v2;
  set(kGeneralPart,
      General{.given = static_cast<uint8_t>(General::kMtuAndPause | (both ? General::kRoceMode : 0)),
              .roce_mode = both ? General::kBothVersions : uint8_t{0},
              .frame_size = static_cast<uint16_t>(settings.mtu + kFrameOverhead),
              .send_pause = General::kPause,
              .heed_pause = General::kPause});
  set(kMacsPart, std::array<uint8_t, 8>{0x80, 0, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]});
  if (settings.vlan != 0) set(kVlansPart, std::array<Be32, kVlanIndex + 1>{0, 0, 1U << 31 | settings.vlan});
  set_gids();
  if (both)
    hca_.commands.run({Opcode::CONFIG_DEV}, bytes_of(DeviceSettings{.given = DeviceSettings::kRocePort,
                                                                    .roce_port = wire::kRocePort}));
  hca_.commands.run({Opcode::SET_MCAST_FLTR, number, kNoFilter});
  return {hca_.commands, {Opcode::INIT_PORT, number}, {}, {Opcode::CLOSE_PORT, number}};
}

Port::Status Port::status() const {
  constexpr uint8_t kOneLane = 1, kFourLanes = 2, k10GbitPerLane = 4, k14GbitPerLane = 16;
  const auto facts = hca_.commands.ask<Facts>({Opcode::QUERY_PORT, number});
  return {.up = (facts.flags & Facts::kUp) != 0,
          .most_mtu = static_cast<ibv_mtu>(facts.path_mtu & 0xf),
          .width = facts.speed == Facts::k40Gbit || facts.speed == Facts::k56Gbit ? kFourLanes : kOneLane,
          .speed = facts.speed == Facts::k56Gbit ? k14GbitPerLane : k10GbitPerLane};
}

QpPath Port::path(uint8_t service_level) const {
  constexpr uint8_t kNoCounter = 0xff;
  return {.counter = hca_.can.counters ? static_cast<uint8_t>(number - 1) : kNoCounter,
          .timeout_and_link_type = QpPath::kEthernet,
          .schedule =
              static_cast<uint8_t>(QpPath::kUsualSchedule | (number - 1) << 6 | (service_level & 7) << 3)};
}

void Port::tag(QpPath& path) const {
  if (settings.vlan == 0) return;
  path.flags |= QpPath::kTagged;
  path.forced |= QpPath::kForceVlan;
  path.vlan_index = kVlanIndex;
}

wire::Address Port::on_wire(wire::Address gid) const {
  if (!speaks_v2() && gid.is_ipv4() && gid.is_multicast()) view<Be16>(gid.bytes.data()) = 0xff0e;
  return gid;
}

}  // namespace rdmapmd::mlx4
