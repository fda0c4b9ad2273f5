#include "mlx4/base/port.h"

#include "wire/frame.h"

namespace rdmapmd::mlx4 {
namespace {

constexpr size_t kTableSize = 128;
// The two before it stand for no tag, and for an unknown one.
constexpr uint8_t kVlanIndex = 2;
constexpr uint32_t kGeneralPart = 0, kMacsPart = 2, kVlansPart = 3, kGidsPart = 5, kTypedGidsPart = 0xd;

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

EthernetPort::EthernetPort(Hca& hca, uint32_t own_number, EthernetSettings wanted)
    : Port(hca, own_number, false),
      hca_(hca),
      mac(PortFacts::of(hca, number).mac),
      settings(completed(std::move(wanted))),
      path_mtu_(largest_path_mtu()),
      running_(start()) {}

EthernetSettings EthernetPort::completed(EthernetSettings wanted) const {
  const auto facts = PortFacts::of(hca_, number);
  hca_.firmware.page.require(30, "RoCE");
  if ((facts.flags & PortFacts::kEthernet) == 0) throw Failure(ENODEV, "port {} cannot run Ethernet", number);
  if (wanted.mtu + kFrameOverhead > facts.mtu)
    throw Failure(EINVAL, "devarg mtu is {}, and the port carries {}", wanted.mtu,
                  facts.mtu - kFrameOverhead);
  if (wanted.roce == 2 && !hca_.has.roce_v2)
    throw Failure(EINVAL, "this card has no RoCE v2: that needs a ConnectX-3 Pro");
  if (wanted.roce == 0) wanted.roce = hca_.has.roce_v2 ? 2 : 1;
  if (!wanted.has_ipv6()) wanted.subnets.push_back(Subnet::link_local(mac));
  return wanted;
}

ibv_mtu EthernetPort::largest_path_mtu() const {
  const auto fitting = std::bit_width(settings.mtu - wire::max_ip_overhead(true)) - 8;
  return std::min(static_cast<ibv_mtu>(std::min<int>(static_cast<int>(fitting), IBV_MTU_4096)),
                  static_cast<ibv_mtu>(PortFacts::of(hca_, number).path_mtu & 0xf));
}

template <class Layout>
void EthernetPort::set(uint32_t part, const Layout& layout) {
  constexpr uint8_t kEthernet = 1;
  hca_.commands.run({Opcode::SET_PORT, part << 8 | number, kEthernet}, bytes_of(layout));
}

void EthernetPort::set_gids() {
  std::array<wire::Address, kTableSize> plain{};
  std::array<TypedGid, kTableSize> typed{};
  for (size_t i = 0; i < settings.subnets.size(); ++i) {
    plain[i] = typed[i].gid = settings.subnets[i].address;
    typed[i].is_ipv6 = speaks_v2() && !plain[i].is_ipv4();
    typed[i].version = speaks_v2() ? 2 : 0;
  }
  if (hca_.has.roce_v2)
    set(kTypedGidsPart, typed);
  else
    set(kGidsPart, plain);
}

// Pause frames are on, as under Linux: these cards recover slowly from loss.
Lease EthernetPort::start() {
  constexpr uint8_t kNoFilter = 1;
  const bool both = hca_.has.roce_v2;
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

ibv_port_attr EthernetPort::query() {
  constexpr uint8_t kOneLane = 1, kFourLanes = 2, k10GbitPerLane = 4, k14GbitPerLane = 16;
  const auto facts = PortFacts::of(hca_, number);
  ibv_port_attr port = ethernet_port((facts.flags & PortFacts::kUp) != 0);
  port.max_mtu = static_cast<ibv_mtu>(facts.path_mtu & 0xf);
  port.active_mtu = path_mtu_;
  port.max_msg_sz = 1U << hca_.can.log_message;
  port.active_width =
      facts.speed == PortFacts::k40Gbit || facts.speed == PortFacts::k56Gbit ? kFourLanes : kOneLane;
  port.active_speed = facts.speed == PortFacts::k56Gbit ? k14GbitPerLane : k10GbitPerLane;
  return port;
}

std::vector<ibv_event_type> EthernetPort::news() {
  const bool up = query().state == IBV_PORT_ACTIVE;
  if (std::exchange(was_up_, up) == up) return {};
  return {up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR};
}

Result<ibv_gid_entry> EthernetPort::gid(uint32_t index) const {
  return gid_entry(settings.gids(), index, speaks_v2() ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);
}

Result<> EthernetPort::check_path(const ibv_qp_attr& attributes) const {
  RDMAPMD_TRY(check_path_mtu(attributes.path_mtu, path_mtu_));
  RDMAPMD_TRY(check(attributes.ah_attr));
  if (wire::Address::of(attributes.ah_attr.grh.dgid).is_multicast())
    return fail(EINVAL, "only a UD QP can send to a multicast address");
  return {};
}

Result<wire::Address> EthernetPort::group_of(const wire::Address& gid) const {
  if (!gid.is_multicast()) return fail(EINVAL, "{} is not a multicast address", to_text(gid));
  return on_wire(gid);
}

void EthernetPort::tag(QpPath& path) const {
  if (settings.vlan == 0) return;
  path.flags |= QpPath::kTagged;
  path.forced |= QpPath::kForceVlan;
  path.vlan_index = kVlanIndex;
}

wire::Address EthernetPort::on_wire(wire::Address gid) const {
  if (!speaks_v2() && gid.is_ipv4() && gid.is_multicast()) view<Be16>(gid.bytes.data()) = 0xff0e;
  return gid;
}

}  // namespace rdmapmd::mlx4
