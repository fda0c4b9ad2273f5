#include "cxgb4/base/port.h"

namespace rdmapmd::cxgb4 {

namespace {

uint16_t channel_of(const AdapterParams& params, uint32_t number) {
  if ((params.portvec >> (number - 1) & 1) == 0)
    throw Failure(EINVAL, "devarg port is {}, which the card does not give this function", number);
  return static_cast<uint16_t>(number - 1);
}

// FW_PORT_CMD with the action GET_PORT_INFO32 (Linux: t4_update_port_info).
PortCmd get_port_info(Chip& chip, uint16_t channel) {
  return chip.run({CmdOpcode::PORT, CmdHeader::kRead, channel, PortCmd::kGetPortInfo32}, PortCmd{}).body;
}

uint32_t module_type_of(const PortCmd& link) { return link.state >> 8 & 0x1f; }

}  // namespace

// FW_VI_CMD allocates the VI, and its reply has the MAC address (Linux: t4_alloc_vi, t4_free_vi).
Port::Port(Hca& hca, const PortSettings& given)
    : channel(channel_of(hca.params, given.number)),
      hca_(hca),
      vi_(hca.chip.run({CmdOpcode::VI, CmdHeader::kWriteExec, CmdHeader::kOwnPf, CmdHeader::kAlloc},
                       ViCmd{.port = static_cast<uint8_t>(channel << 4)})),
      free_vi_(hca.chip,
               [this] {
                 hca_.chip.run({CmdOpcode::VI, CmdHeader::kExec, CmdHeader::kOwnPf, CmdHeader::kFree},
                               ViCmd{viid});
               }),
      settings(given) {
  if (settings.subnets.empty()) settings.subnets.push_back(Subnet::link_local(mac));
  if (!settings.has_ipv6()) return;
  // FW_CLIP_CMD: the offload engine needs a CLIP entry for each local IPv6 address (Linux: clip6_get_mbox).
  const ClipCmd own{settings.subnets.back().address};
  hca.chip.run({CmdOpcode::CLIP, CmdHeader::kWrite, 0, CmdHeader::kAlloc}, own);
  free_clip_.emplace(hca.chip, [this, own] {
    hca_.chip.run({CmdOpcode::CLIP, CmdHeader::kRead, 0, CmdHeader::kFree}, own);
  });
}

// After the first, the steps are those of Linux's link_start.
Undo Port::start(uint16_t iq) {
  constexpr uint16_t kAddPersistentMacAndSmt = 0x8000 | 3 << 10 | 0x3fe, kEnableRxAndTx = 0xc000;
  constexpr uint32_t kMulticast = 1 << 12, kBroadcast = 1 << 10;
  Chip& chip = hca_.chip;
  // FW_RSS_VI_CONFIG_CMD sets the VI's default queue (Linux: t4_config_vi_rss).
  chip.run({CmdOpcode::RSS_VI_CONFIG, CmdHeader::kWrite, viid}, std::array<Be32, 6>{0, uint32_t{iq} << 16});
  // FW_VI_RXMODE_CMD sets the MTU, and admits broadcasts and IPv6's multicasts (Linux: t4_set_rxmode).
  chip.run({CmdOpcode::VI_RXMODE, CmdHeader::kWrite, viid},
           Words{settings.mtu << 16 | kBroadcast | (settings.has_ipv6() ? kMulticast : 0)});
  // FW_VI_MAC_CMD adds the MAC address to the receive filter and to the SMT (Linux: t4_change_mac).
  const CmdHeader reply =
      chip.run({CmdOpcode::VI_MAC, CmdHeader::kWrite, viid}, ViMacCmd{kAddPersistentMacAndSmt, mac}).header;
  smt_index = static_cast<uint8_t>(hca_.params.has_viid_smt_extn ? reply.flags << 4 | reply.target >> 12
                                                                 : viid & 0x7f);
  configure_link(get_port_info(chip, channel));
  // FW_VI_ENABLE_CMD (Linux: t4_enable_vi_params).
  chip.run({CmdOpcode::VI_ENABLE, CmdHeader::kExec, viid, kEnableRxAndTx});
  return {chip, [this] { hca_.chip.run({CmdOpcode::VI_ENABLE, CmdHeader::kExec, viid}); }};
}

// FW_PORT_CMD with the action L1_CFG32 starts the link. Pause frames are negotiated where the port can do
// that, and otherwise forced (Linux: t4_link_acaps).
void Port::configure_link(const PortCmd& link) {
  constexpr uint32_t kPause = 0x70000, kAutonegotiation = 1 << 20, kMdiAuto = 1 << 21, kForcePause = 1 << 28;
  const uint32_t wanted = link.acaps | (link.pcaps & (kPause | kMdiAuto));
  hca_.chip.run({CmdOpcode::PORT, CmdHeader::kExec, channel, PortCmd::kL1Cfg32},
                PortCmd{(wanted & kAutonegotiation) != 0 ? wanted : wanted | kForcePause});
  module_type_ = module_type_of(link);
}

// The speeds and the FEC depend on the transceiver (Linux: t4_handle_get_port_info).
void Port::check_transceiver() {
  constexpr uint32_t kFirstUnusable = 0x1c;  // an error, unknown, not supported, or none
  const PortCmd link = get_port_info(hca_.chip, channel);
  if (module_type_of(link) >= kFirstUnusable)
    module_type_ = module_type_of(link);
  else if (module_type_of(link) != module_type_)
    configure_link(link);
}

// Older firmware has the valid bit and the VI's number in the VIID (Linux: t4_init_portinfo).
uint32_t Port::vnic_id() const {
  const bool is_opaque = hca_.params.has_viid_smt_extn;
  const uint32_t valid = (is_opaque ? vi_.header.action >> 8 : viid >> 7) & 1;
  return valid << 16 | uint32_t{kPf} << 7 | (is_opaque ? vi_.header.action & 0xffU : viid & 0x7fU);
}

Port::Status Port::status() const {
  constexpr uint32_t k25G = 0x08, k40G = 0x10, k50G = 0x20, k100G = 0x40;
  constexpr uint8_t kOneLane = 1, kFourLanes = 2, kTwoLanes = 16, kLanesOf10G = 4, kLanesOf25G = 32;
  const PortCmd link = get_port_info(hca_.chip, channel);
  return {link.state >> 31 != 0,
          (link.linkattr & (k40G | k100G)) != 0 ? kFourLanes
          : (link.linkattr & k50G) != 0         ? kTwoLanes
                                                : kOneLane,
          (link.linkattr & (k25G | k50G | k100G)) != 0 ? kLanesOf25G : kLanesOf10G};
}

std::array<uint64_t, 4> Port::mac_counters() const {
  const auto counter = [this](size_t offset) {
    const size_t at = 0x30000 + 0x4000 * size_t{channel} + offset;
    const uint64_t low = hca_.chip.registers.read(pci::RegisterLe32{at});
    return uint64_t{hca_.chip.registers.read(pci::RegisterLe32{at + 4})} << 32 | low;
  };
  return {counter(0x548), counter(0x540), counter(0x408), counter(0x400)};
}

}  // namespace rdmapmd::cxgb4
