#include "mlx5/base/port.h"

#include "common/mellanox/log.h"
#include "support/rollback.h"

namespace rdmapmd::mlx5 {
namespace {

constexpr uint32_t kFrameOverhead = 22;  // the Ethernet header, a VLAN tag and the FCS
constexpr uint32_t kPmtu = 0x5003, kPtys = 0x5004, kPaos = 0x5006;
constexpr Field kLocalPort{0x08, 8};

// The input of MODIFY_NIC_VPORT_CONTEXT, which changes the fields that are selected.
using VportChange = Mailbox<0x200>;
constexpr uint32_t kChangedVport = 0x800, kQueriedVport = 0x80;
namespace vport {
constexpr Field min_wqe_inline_mode{0x05, 3}, roce_en{0x1f, 1}, mtu{0x130, 16}, allowed_list_type{0x785, 3},
    allowed_list_size{0x794, 12};
constexpr uint32_t kPermanentMac = 0x7b0;
constexpr Field select_uc_loopback{0x74, 1}, select_mc_loopback{0x75, 1}, select_mtu{0x79, 1},
    select_addresses{0x7d, 1}, select_roce_en{0x7e, 1};
enum List : uint8_t { unicast, multicast, vlans };
}  // namespace vport

VportChange change_of(Field select) { return VportChange(Op::MODIFY_NIC_VPORT_CONTEXT).set(select, 1); }

// Builds the command that replaces one of the vport's allowed lists. The caller appends the `size` entries.
VportChange list_change(vport::List type, size_t size) {
  return change_of(vport::select_addresses)
      .set_in(kChangedVport, {{vport::allowed_list_type, type}, {vport::allowed_list_size, size}});
}

Mailbox<0x110> query_vport(Hca& hca) { return hca.commands.run<0x110>(Mailbox(Op::QUERY_NIC_VPORT_CONTEXT)); }

uint64_t as_number(const wire::Mac& mac) {
  return uint64_t{view<Be16>(mac.data())} << 32 | view<Be32>(&mac[2]);
}

// A VF has no MAC address until its PF gives it one. Like Linux, the driver then makes a random, locally
// administered one.
wire::Mac mac_of(Hca& hca) {
  constexpr uint8_t kMulticastBit = 1, kLocalBit = 2;
  auto mac = view<wire::Mac>(&query_vport(hca).bytes[(kQueriedVport + vport::kPermanentMac) / 8]);
  if (mac != wire::Mac{}) return mac;
  arc4random_buf(mac.data(), mac.size());
  mac[0] = static_cast<uint8_t>((mac[0] & ~kMulticastBit) | kLocalBit);
  kLog(RTE_LOG_NOTICE, "the function has no MAC address, and takes {:02x}", fmt::join(mac, ":"));
  return mac;
}

// Converts the link mode in the PTYS register to the active_width and active_speed of verbs
// (translate_eth_proto_oper). As in Linux, an unknown mode counts as 40 Gb/s.
std::pair<uint8_t, uint8_t> width_and_speed_of(uint32_t modes, uint32_t extended_modes) {
  constexpr uint8_t k1x = 1, k4x = 2, k8x = 4, k2x = 16;
  constexpr uint8_t k2500M = 1, k5G = 2, k10G = 4, k14G = 16, k25G = 32, k50G = 64, k100G = 128;
  struct Link {
    uint32_t modes, extended_modes;
    uint8_t width, speed;
  };
  constexpr std::array kLinks{Link{0x03000003, 0x3, k1x, k2500M}, Link{0, 0x8, k1x, k5G},
                              Link{0x0400701c, 0x10, k1x, k10G},  Link{0x38000000, 0x40, k1x, k25G},
                              Link{0, 0x80, k2x, k25G},           Link{0xc0040000, 0x100, k1x, k50G},
                              Link{0x100, 0, k4x, k14G},          Link{0x00f00000, 0x200, k4x, k25G},
                              Link{0, 0x400, k2x, k50G},          Link{0, 0x800, k1x, k100G},
                              Link{0, 0x1000, k4x, k50G},         Link{0, 0x2000, k2x, k100G},
                              Link{0, 0x8000, k8x, k50G},         Link{0, 0x10000, k4x, k100G}};
  for (const Link& link : kLinks)
    if ((extended_modes != 0 ? link.extended_modes & extended_modes : link.modes & modes) != 0)
      return {link.width, link.speed};
  return {k4x, k10G};
}

}  // namespace

Port::Port(Hca& hca, RoceSettings wanted)
    : RocePort(1, mac_of(hca), std::move(wanted)), hca_(hca), max_frame_size_(set_mtu()) {
  constexpr Field admin_status{0x14, 4}, ase{0x20, 1};
  constexpr uint32_t kUp = 1;
  set_address_filters();
  enable_roce();
  if (!hca.is_vf)
    hca.access_register(kPaos, Mailbox<16>().set_in(0, {{kLocalPort, 1}, {admin_status, kUp}, {ase, 1}}),
                        true);
}

// Sets the MTU of the port and of the vport, and returns the port's maximum. The PF limits a VF's MTU, so the
// operational MTU is read back.
uint32_t Port::set_mtu() {
  constexpr Field max_mtu{0x20, 16}, admin_mtu{0x40, 16}, oper_mtu{0x60, 16};
  const uint32_t frame_size = settings.mtu + kFrameOverhead;
  const auto read = [this] { return hca_.access_register(kPmtu, Mailbox<16>().set(kLocalPort, 1), false); };
  const uint32_t most = read().get(max_mtu);
  if (frame_size > most)
    throw Failure(EINVAL, "devarg mtu is {}, and the port carries {}", settings.mtu, most - kFrameOverhead);
  hca_.access_register(kPmtu, Mailbox<16>().set(kLocalPort, 1).set(admin_mtu, frame_size), true);
  if (const uint32_t now = read().get(oper_mtu); now < frame_size)
    throw Failure(EINVAL,
                  "devarg mtu is {0}, and the port stays at {1}: run `ip link set PF-INTERFACE mtu {0}`",
                  settings.mtu, now - kFrameOverhead);
  hca_.commands.run(change_of(vport::select_mtu).set(kChangedVport + vport::mtu, frame_size));
  return most;
}

void Port::set_address_filters() {
  constexpr uint32_t kL2Mac = 0x110;
  hca_.commands.run(list_change(vport::unicast, 1), std::array{Be64(as_number(mac))});
  if (settings.vlan != 0)
    hca_.commands.run(list_change(vport::vlans, 1), std::array{Be64(uint64_t{settings.vlan} << 32)});
  if (hca_.caps.has_l2_table)
    l2_entry_.emplace(hca_.commands, Mailbox<0x40>(Op::SET_L2_TABLE_ENTRY).copy(kL2Mac, mac),
                      Mailbox<0x40>(Op::DELETE_L2_TABLE_ENTRY));
}

// Loopback is enabled by selecting the two fields that disable it, and leaving them at zero. A GID of zeros
// deletes an entry (mlx5_core_roce_gid_set).
void Port::enable_roce() {
  constexpr Field index{0x40, 16}, vhca_port_num{0x5c, 4}, vlan_valid{0x103, 1}, vlan_id{0x104, 12},
      l3_type{0x154, 4}, roce_version{0x158, 8};
  constexpr uint32_t kGid = 0x80, kSourceMac = 0x110;
  const Capabilities& caps = hca_.caps;
  roce_enabled_.emplace(hca_.commands,
                        change_of(vport::select_roce_en).set(kChangedVport + vport::roce_en, 1),
                        change_of(vport::select_roce_en));
  if (caps.can_disable_uc_loopback || caps.can_disable_mc_loopback)
    hca_.commands.run(VportChange(Op::MODIFY_NIC_VPORT_CONTEXT)
                          .set(vport::select_uc_loopback, caps.can_disable_uc_loopback)
                          .set(vport::select_mc_loopback, caps.can_disable_mc_loopback));
  for (const Subnet& subnet : settings.subnets) {
    Mailbox<0x30> deletion(Op::SET_ROCE_ADDRESS);
    deletion.set_in(0, {{index, gids_.size()},
                        {vhca_port_num, caps.has_vhca_ports},
                        {l3_type, !subnet.address.is_ipv4()},
                        {roce_version, 2}});
    Mailbox<0x30> entry = deletion;
    entry.copy(kGid, subnet.address.bytes).copy(kSourceMac, mac);
    gids_.emplace_back(hca_.commands, entry.set(vlan_valid, settings.vlan != 0).set(vlan_id, settings.vlan),
                       deletion);
  }
}

ibv_port_attr Port::query() {
  constexpr Field state{0x7c, 4}, proto_mask{0x1d, 3}, ext_eth_proto_oper{0x100, 32},
      eth_proto_oper{0x120, 32};
  constexpr uint32_t kUp = 1, kEthernet = 4;
  const bool up = hca_.commands.run(Mailbox(Op::QUERY_VPORT_STATE)).get(state) == kUp;
  const auto link =
      hca_.access_register(kPtys, Mailbox<0x40>().set(kLocalPort, 1).set(proto_mask, kEthernet), false);
  ibv_port_attr port = common_attributes(up, hca_.caps.log_max_msg);
  std::tie(port.active_width, port.active_speed) =
      width_and_speed_of(link.get(eth_proto_oper), link.get(ext_eth_proto_oper));
  return port;
}

uint32_t Port::inline_mode() const {
  return hca_.caps.inline_mode_by_vport ? query_vport(hca_).get(kQueriedVport + vport::min_wqe_inline_mode)
                                        : 0;
}

// Returns the code of the fastest rate that the card supports and that does not exceed `static_rate`. If
// there is none it returns 0, which means no limit.
uint8_t Port::rate_code(uint8_t static_rate) const {
  constexpr std::array kByCode{IBV_RATE_MAX,      IBV_RATE_56_GBPS, IBV_RATE_25_GBPS,  IBV_RATE_100_GBPS,
                               IBV_RATE_200_GBPS, IBV_RATE_50_GBPS, IBV_RATE_400_GBPS, IBV_RATE_2_5_GBPS,
                               IBV_RATE_10_GBPS,  IBV_RATE_30_GBPS, IBV_RATE_5_GBPS,   IBV_RATE_20_GBPS,
                               IBV_RATE_40_GBPS,  IBV_RATE_60_GBPS, IBV_RATE_80_GBPS,  IBV_RATE_120_GBPS};
  // In Gb/s, by ibv_rate.
  constexpr std::array kSpeeds{0,  0,   2,   10, 30,  5,   20,  40, 60, 80,  120, 14,
                               56, 112, 168, 25, 100, 200, 300, 28, 50, 400, 600};
  const int limit = static_rate < kSpeeds.size() ? kSpeeds[static_rate] : 0;
  size_t best = 0;
  for (size_t code = 1; code < kByCode.size(); ++code) {
    const int speed = kSpeeds[kByCode[code]];
    if ((hca_.caps.static_rates >> code & 1) != 0 && speed <= limit && speed > kSpeeds[kByCode[best]])
      best = code;
  }
  return static_cast<uint8_t>(best);
}

uint16_t Port::udp_source_port(uint32_t flow_label) const {
  return std::max(ibv_flow_label_to_udp_sport(flow_label),
                  static_cast<uint16_t>(hca_.caps.min_udp_source_port));
}

AddressSegment Port::address_segment(const ibv_ah_attr& address) const {
  const ibv_global_route& route = address.grh;
  return {.rate_priority = static_cast<uint8_t>(rate_code(address.static_rate) << 4 | (address.sl & 7) << 1),
          .udp_source_port = udp_source_port(route.flow_label),
          .traffic_class = route.traffic_class,
          .hop_limit = hop_limit_of(route),
          .gid_index_flow_label = uint32_t{route.sgid_index} << 20 | (route.flow_label & 0xfffff),
          .gid = wire::Address::of(route.dgid)};
}

Port::MulticastMac::MulticastMac(Port& port, const wire::Mac& address)
    : port_(port), address_(as_number(address)) {
  const std::scoped_lock lock(port.mutex_);
  auto& macs = port.multicast_macs_;
  const auto at = static_cast<size_t>(std::find(macs.begin(), macs.end(), address_) - macs.begin());
  if (at == macs.size()) {
    if (at == port.hca_.caps.max_multicast_macs)
      throw Failure(ENOMEM, "the port has its limit of {} multicast addresses", at);
    port.multicast_users_.resize(at + 1);
    macs.emplace_back(address_);
    Rollback added([&] { macs.pop_back(); });
    port.hca_.commands.run(list_change(vport::multicast, macs.size()), macs);
    added.cancel();
  }
  ++port.multicast_users_[at];
}

// A failure of the command is ignored: the port then merely keeps receiving frames for this address.
Port::MulticastMac::~MulticastMac() {
  const std::scoped_lock lock(port_.mutex_);
  auto& macs = port_.multicast_macs_;
  const auto at = std::find(macs.begin(), macs.end(), address_) - macs.begin();
  if (--port_.multicast_users_[static_cast<size_t>(at)] != 0) return;
  macs.erase(macs.begin() + at);
  port_.multicast_users_.erase(port_.multicast_users_.begin() + at);
  try_quietly([&] { port_.hca_.commands.run(list_change(vport::multicast, macs.size()), macs); });
}

}  // namespace rdmapmd::mlx5
