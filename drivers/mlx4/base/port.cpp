#include "mlx4/base/port.h"

#include "wire/frame.h"

namespace rdmapmd::mlx4 {
namespace {

constexpr size_t kGidTableSize = 128;
// Entries 0 and 1 of the VLAN table are reserved, for untagged frames and for unknown VLANs.
constexpr uint8_t kVlanIndex = 2;
// SET_PORT's input modifier selects what it sets on an Ethernet port.
constexpr uint32_t kSetPortGeneral = 0, kSetPortMacTable = 2, kSetPortVlanTable = 3, kSetPortGidTable = 5,
                   kSetPortRoceAddr = 0xd;

// struct mlx4_set_port_general_context. `pptx` and `pprx` enable sending and honouring pause frames.
struct PortGeneralContext {
  static constexpr uint8_t kMtuAndPause = 7, kRoceMode = 0x10, kBothVersions = 0x20, kPause = 0x80;

  Reserved<3> reserved0;
  uint8_t update_flags, roce_mode, reserved1;
  Be16 frame_size;
  uint8_t pptx;
  Reserved<3> reserved2;
  uint8_t pprx;
};

// An entry of the GID table of a card that has RoCE v2 (mlx4_ib_update_gids_v1_v2).
struct RoceAddrEntry {
  wire::Address gid;
  Reserved<10> reserved0;
  uint8_t is_ipv6, version;
  Reserved<4> reserved1;
};

struct ConfigDevInput {
  static constexpr uint32_t kRocePort = 1 << 3;

  Be32 update_flags;
  Reserved<18> reserved;
  Be16 roce_port;
};

}  // namespace

// A port that can run both link layers takes the one that SENSE_PORT detects, if the firmware enables
// sensing. Otherwise it takes the one that the firmware suggests (mlx4_dev_cap). SENSE_PORT gives 0 if there
// is no cable.
bool defaults_to_infiniband(Hca& hca, uint32_t port) {
  constexpr uint8_t kBoth = PortCaps::kInfiniband | PortCaps::kEthernet;
  const uint8_t flags = PortCaps::query(hca, port).flags;
  if ((flags & kBoth) != kBoth) return (flags & PortCaps::kInfiniband) != 0;
  const DevCap& dev_cap = hca.firmware.dev_cap;
  uint64_t sensed = 0;
  if ((flags & PortCaps::kSense) != 0 && dev_cap.has(DevCap::kDpdp) && dev_cap.has(DevCap::kSense))
    hca.hcr.run_optional([&] { sensed = hca.hcr.run({Opcode::SENSE_PORT, port}); });
  if (sensed == PortCaps::kInfiniband || sensed == PortCaps::kEthernet)
    return sensed == PortCaps::kInfiniband;
  return (flags & PortCaps::kSuggestsEthernet) == 0;
}

EthernetPort::EthernetPort(Hca& hca, uint32_t port_number, RoceSettings wanted)
    : EthernetPort(hca, port_number, std::move(wanted), PortCaps::query(hca, port_number)) {}

EthernetPort::EthernetPort(Hca& hca, uint32_t port_number, RoceSettings wanted, const PortCaps& port_caps)
    : RocePort(hca.checked_port(port_number), port_caps.mac,
               validated(hca, port_number, port_caps, std::move(wanted))),
      hca_(hca),
      init_port_(init_port()) {}

RoceSettings EthernetPort::validated(const Hca& hca, uint32_t port, const PortCaps& port_caps,
                                     RoceSettings wanted) {
  hca.firmware.dev_cap.require(DevCap::kIboe, "RoCE");
  if ((port_caps.flags & PortCaps::kEthernet) == 0)
    throw Failure(ENODEV, "port {} cannot run Ethernet", port);
  if (wanted.mtu + kFrameOverhead > port_caps.mtu)
    throw Failure(EINVAL, "devarg mtu is {}, and the port carries {}", wanted.mtu,
                  port_caps.mtu - kFrameOverhead);
  if (wanted.roce == 2 && !hca.features.roce_v2)
    throw Failure(EINVAL, "this card has no RoCE v2: that needs a ConnectX-3 Pro");
  if (wanted.roce == 0) wanted.roce = hca.features.roce_v2 ? 2 : 1;
  return wanted;
}

template <class Mailbox>
void EthernetPort::set_port(uint32_t table, const Mailbox& mailbox) {
  constexpr uint8_t kEthOpModifier = 1;
  hca_.hcr.run({Opcode::SET_PORT, table << 8 | number, kEthOpModifier}, bytes_of(mailbox));
}

void EthernetPort::set_gids() {
  std::array<wire::Address, kGidTableSize> gid_table{};
  std::array<RoceAddrEntry, kGidTableSize> roce_addr_table{};
  for (size_t i = 0; i < settings.subnets.size(); ++i) {
    gid_table[i] = roce_addr_table[i].gid = settings.subnets[i].address;
    roce_addr_table[i].is_ipv6 = is_roce_v2() && !gid_table[i].is_ipv4();
    roce_addr_table[i].version = is_roce_v2() ? 2 : 0;
  }
  if (hca_.features.roce_v2)
    set_port(kSetPortRoceAddr, roce_addr_table);
  else
    set_port(kSetPortGidTable, gid_table);
}

// The filter has a bit for each VLAN, and its last word holds the first 32 (mlx4_SET_VLAN_FLTR).
void EthernetPort::enable_vlan() {
  set_port(kSetPortVlanTable, std::array<Be32, kVlanIndex + 1>{0, 0, 1U << 31 | settings.vlan});
  std::array<Be32, 128> filter{};
  filter.at(filter.size() - 1 - settings.vlan / 32) = 1U << settings.vlan % 32;
  hca_.hcr.run({Opcode::SET_VLAN_FLTR, number}, bytes_of(filter));
}

// Brings the port up with these commands:
// 1. SET_PORT for the MTU, pause frames and RoCE versions (mlx4_SET_PORT_general). Pause frames are on, as
//    under Linux, because these cards recover slowly from loss.
// 2. SET_PORT for the MAC, VLAN and GID tables (mlx4_set_port_mac_table, mlx4_set_port_vlan_table,
//    mlx4_ib_update_gids), and SET_VLAN_FLTR.
// 3. CONFIG_DEV for the UDP port of RoCE v2 (mlx4_config_roce_v2_port).
// 4. SET_MCAST_FLTR to turn the multicast filter off (mlx4_SET_MCAST_FLTR).
// 5. INIT_PORT (mlx4_INIT_PORT).
ScopedCommand EthernetPort::init_port() {
  constexpr uint8_t kNoFilter = 1;
  const bool has_v2 = hca_.features.roce_v2;
  set_port(
      kSetPortGeneral,
      PortGeneralContext{.update_flags = static_cast<uint8_t>(PortGeneralContext::kMtuAndPause |
                                                              (has_v2 ? PortGeneralContext::kRoceMode : 0)),
                         .roce_mode = has_v2 ? PortGeneralContext::kBothVersions : uint8_t{0},
                         .frame_size = static_cast<uint16_t>(settings.mtu + kFrameOverhead),
                         .pptx = PortGeneralContext::kPause,
                         .pprx = PortGeneralContext::kPause});
  set_port(kSetPortMacTable, std::array<uint8_t, 8>{0x80, 0, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]});
  if (settings.vlan != 0) enable_vlan();
  set_gids();
  if (has_v2)
    hca_.hcr.run({Opcode::CONFIG_DEV}, bytes_of(ConfigDevInput{.update_flags = ConfigDevInput::kRocePort,
                                                               .roce_port = wire::kRocePort}));
  hca_.hcr.run({Opcode::SET_MCAST_FLTR, number, kNoFilter});
  return {hca_.hcr, {Opcode::INIT_PORT, number}, {}, {Opcode::CLOSE_PORT, number}};
}

ibv_port_attr EthernetPort::query() {
  constexpr uint8_t kWidth1x = 1, kWidth4x = 2, k10GbitPerLane = 4, k14GbitPerLane = 16;
  const auto port_caps = PortCaps::query(hca_, number);
  ibv_port_attr port = common_attributes((port_caps.flags & PortCaps::kUp) != 0, hca_.caps.log_max_msg);
  port.active_width =
      port_caps.speed == PortCaps::k40Gbit || port_caps.speed == PortCaps::k56Gbit ? kWidth4x : kWidth1x;
  port.active_speed = port_caps.speed == PortCaps::k56Gbit ? k14GbitPerLane : k10GbitPerLane;
  return port;
}

void EthernetPort::set_vlan(QpPath& path) const {
  if (settings.vlan == 0) return;
  path.flags |= QpPath::kVlanPresent;
  path.feup |= QpPath::kForceEthVlan;
  path.vlan_index = kVlanIndex;
}

}  // namespace rdmapmd::mlx4
