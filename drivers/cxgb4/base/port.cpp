#include "cxgb4/base/port.h"

namespace rdmapmd::cxgb4 {

namespace {

uint16_t channel_of(const Facts& facts, uint32_t number) {
  if ((facts.ports >> (number - 1) & 1) == 0)
    throw Failure(EINVAL, "devarg port is {}, which the card does not give this function", number);
  return static_cast<uint16_t>(number - 1);
}

PortCommand describe(Chip& chip, uint16_t channel) {
  return chip.run({Opcode::PORT, Head::kRead, channel, PortCommand::kDescribe}, PortCommand{}).body;
}

}  // namespace

Port::Port(Hca& hca, const PortSettings& given)
    : channel(channel_of(hca.facts, given.number)),
      hca_(hca),
      interface_(hca.chip
                     .run({Opcode::VI, Head::kMake, Head::kOwnFunction, Head::kAllocate},
                          InterfaceCommand{.port = static_cast<uint8_t>(channel << 4)})
                     .body),
      free_interface_(hca.chip,
                      [this] {
                        hca_.chip.run({Opcode::VI, Head::kExecute, Head::kOwnFunction, Head::kFree},
                                      InterfaceCommand{interface});
                      }),
      settings(given) {
  if (settings.subnets.empty()) settings.subnets.push_back(Subnet::link_local(mac));
  if (!settings.has_ipv6()) return;
  // The offload engine knows a local IPv6 address by an entry in a table.
  const AddressCommand own{settings.subnets.back().address};
  hca.chip.run({Opcode::CLIP, Head::kWrite, 0, Head::kAllocate}, own);
  free_address_.emplace(hca.chip,
                        [this, own] { hca_.chip.run({Opcode::CLIP, Head::kRead, 0, Head::kFree}, own); });
}

Undo Port::start(uint16_t queue) {
  constexpr uint16_t kNewPersistentSource = 0x8000 | 3 << 10 | 0x3fe, kBothWays = 0xc000;
  constexpr uint32_t kMulticast = 1 << 12, kBroadcast = 1 << 10, kPause = 0x30000;
  Chip& chip = hca_.chip;
  chip.run({Opcode::RSS_VI_CONFIG, Head::kWrite, interface}, std::array<Be32, 6>{0, uint32_t{queue} << 16});
  chip.run({Opcode::VI_RXMODE, Head::kWrite, interface},
           Words{settings.mtu << 16 | kBroadcast | (settings.has_ipv6() ? kMulticast : 0)});
  const Head named =
      chip.run({Opcode::VI_MAC, Head::kWrite, interface}, MacCommand{kNewPersistentSource, mac}).head;
  source_mac_index = static_cast<uint8_t>(
      hca_.facts.names_source_mac ? named.access << 4 | named.subject >> 12 : interface & 0x7f);
  const PortCommand link = describe(chip, channel);
  chip.run({Opcode::PORT, Head::kExecute, channel, PortCommand::kConfigure},
           PortCommand{link.advertised | (link.possible & kPause)});
  chip.run({Opcode::VI_ENABLE, Head::kExecute, interface, kBothWays});
  return {chip, [this] { hca_.chip.run({Opcode::VI_ENABLE, Head::kExecute, interface}); }};
}

Port::Status Port::status() const {
  constexpr uint32_t k25G = 0x08, k40G = 0x10, k50G = 0x20, k100G = 0x40;
  constexpr uint8_t kOneLane = 1, kFourLanes = 2, kTwoLanes = 16, kLanesOf10G = 4, kLanesOf25G = 32;
  const PortCommand link = describe(hca_.chip, channel);
  return {link.state >> 31 != 0,
          (link.in_use & (k40G | k100G)) != 0 ? kFourLanes
          : (link.in_use & k50G) != 0         ? kTwoLanes
                                              : kOneLane,
          (link.in_use & (k25G | k50G | k100G)) != 0 ? kLanesOf25G : kLanesOf10G};
}

std::array<uint64_t, 4> Port::traffic() const {
  const auto counter = [this](size_t offset) {
    const size_t at = 0x30000 + 0x4000 * size_t{channel} + offset;
    const uint64_t low = hca_.chip.registers.read(pci::LittleRegister{at});
    return uint64_t{hca_.chip.registers.read(pci::LittleRegister{at + 4})} << 32 | low;
  };
  return {counter(0x548), counter(0x540), counter(0x408), counter(0x400)};
}

}  // namespace rdmapmd::cxgb4
