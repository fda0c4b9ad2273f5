#include "models/mellanox/subnet_agent.h"

namespace rdmapmd::model::mellanox {
namespace {

constexpr uint32_t kDescription = 0x10, kNodeInfo = 0x11, kGuids = 0x14, kPortInfo = 0x15, kPkeys = 0x16;
constexpr uint32_t kLanesOfLevels = 0x17, kArbitration = 0x18, kClassInfo = 1, kCounters = 0x12;
constexpr uint32_t kGet = 1, kSet = 2, kTrapRepress = 7, kPerformance = 4, kDirected = 0x81;
constexpr uint32_t kUnknownAttribute = 0x0c, kBadValue = 0x1c;
constexpr Field kClass{1, 1}, kMethod{3, 1}, kMadStatus{4, 2}, kAttribute{16, 2}, kMkey{0, 8};
constexpr Field kPortState{32, 1, 0, 4}, kPhysicalState{33, 1, 4}, kManagerLid{18, 2};

}  // namespace

// Four lanes at double rate, with eight virtual lanes. It sends traps, maps levels to lanes, has a system
// GUID, and can ask its clients to register again.
SubnetAgent::SubnetAgent(const Node& node, const Port& port) : node_(node), port_(port) {
  info_.set({8, 2}, 0xfe80).set({20, 4}, 0x02000848).set({28, 1}, port.wiring.number).set({29, 3}, 0x030302);
  info_.set({32, 1, 4}, 3).set({33, 1}, 2).set({35, 1}, 0x23).set({36, 1, 4}, node.mtu).set({37, 1, 4}, 4);
  info_.set({39, 2}, 0x0808)
      .set({41, 1}, node.mtu)
      .set({43, 1, 4}, 1)
      .set({50, 1}, 1U << kLogGids)
      .set({52, 1}, 16);
  tables_[{kPkeys, 0}] = Block(64).set({0, 2}, wire::kDefaultPkey);
  tables_[{kGuids, 0}] = Block(64).set({0, 8}, guid(port.wiring.number));
  set_link(false);
}

uint64_t SubnetAgent::guid(unsigned port) const {
  return Block(8).put(2, node_.mac).set({0, 3}, 0x0002c9).set({3, 1}, port).wide({0, 8});
}

uint16_t SubnetAgent::pkey(uint32_t index) const {
  require(index < 1U << kLogPkeys, "there is no P_Key {}", index);
  const auto block = tables_.find({kPkeys, index / 32});
  return static_cast<uint16_t>(block == tables_.end() ? 0 : block->second[{size_t{2} * (index % 32), 2}]);
}

void SubnetAgent::set_link(bool up) {
  constexpr uint8_t kPolling = 2, kLinkUp = 5;
  info_.set(kPortState, up ? IBV_PORT_INIT : IBV_PORT_DOWN).set(kPhysicalState, up ? kLinkUp : kPolling);
}

Block SubnetAgent::answer(Command& command) {
  const bool checks_keys = (command.variant & 1) == 0, names_sender = (command.variant & 4) != 0;
  require(names_sender || !checks_keys, "keys cannot be checked without a sender");
  Block mad = command.card.dma_read(command.in, 256);
  const uint32_t method = mad[kMethod], attribute = mad[kAttribute];
  const bool of_subnet = mad[kClass] != kPerformance;
  require((mad[kClass] | 0x80) == kDirected || !of_subnet, "the agent has no class {:#x}", mad[kClass]);
  require(method == kGet || method == kSet || method == kTrapRepress, "the agent has no method {:#x}",
          method);
  require(mad[kClass] != kDirected || !names_sender || mad[{6, 1}] == mad[{7, 1}] + 1,
          "the directed route has not ended");
  if (of_subnet && checks_keys && method == kSet && info_.has(kMkey) &&
      mad.wide({24, 8}) != info_.wide(kMkey))
    throw Setback{Status::bad_datagram};
  const Block given = Block(64).put(0, mad.raw<std::array<uint8_t, 64>>(64));
  const bool known = of_subnet ? attribute >= kDescription && attribute <= kArbitration
                               : attribute == kClassInfo || attribute == kCounters;
  const auto data = !known      ? std::nullopt
                    : of_subnet ? subnet_attribute(attribute, mad[{20, 4}], method == kSet ? &given : nullptr)
                    : attribute == kCounters ? counters(given)
                                             : Block(64).set({0, 2}, 0x0101);
  if (data) std::ranges::copy(data->bytes, &mad.bytes[64]);
  return mad.set(kMethod, 0x81).set(kMadStatus, data ? 0 : known ? kBadValue : kUnknownAttribute);
}

std::optional<Block> SubnetAgent::subnet_attribute(uint32_t attribute, uint32_t modifier,
                                                   const Block* given) {
  const unsigned own = port_.wiring.number;
  switch (attribute) {
    case kDescription: return Block(64).put(0, std::to_array("model"));
    case kNodeInfo:
      return Block(64)
          .set({0, 3}, 0x010101)
          .set({3, 1}, node_.ports)
          .set({4, 8}, guid(0))
          .set({12, 8}, guid(0))
          .set({20, 8}, guid(own))
          .set({28, 2}, 1U << kLogPkeys)
          .set({30, 2}, node_.device)
          .set({36, 1}, own)
          .set({37, 3}, 0x0002c9);
    case kPortInfo:
      // The top bit says that the asker knows the extended speeds.
      if (const uint32_t asked = modifier & 0xff; asked != 0 && asked != own) return std::nullopt;
      return given == nullptr || set_port_info(*given) ? std::optional(info_) : std::nullopt;
    case kPkeys:
    case kGuids:
      if (modifier >= (attribute == kPkeys ? 1U << kLogPkeys >> 5 : 1U << kLogGids >> 3)) return std::nullopt;
      [[fallthrough]];
    case kLanesOfLevels:
    case kArbitration: {
      Block& table = tables_.try_emplace({attribute, modifier}, 64).first->second;
      return given != nullptr ? table = *given : table;
    }
    default: return std::nullopt;
  }
}

// A port is armed before it is active, and each needs a LID.
bool SubnetAgent::set_port_info(const Block& given) {
  const uint32_t from = state(), to = given[kPortState];
  if (to > IBV_PORT_DOWN && (to == IBV_PORT_INIT || to != from + 1 || !given.has({16, 2}))) return false;
  for (const Field field : {kMkey,
                            {8, 8},
                            {16, 2},
                            kManagerLid,
                            {26, 2},
                            {34, 1},
                            {36, 1},
                            {38, 1},
                            {42, 2},
                            {51, 1, 0, 5},
                            {53, 1}})
    info_.set(field, given.wide(field));
  if (to != 0) info_.set(kPortState, to == IBV_PORT_DOWN ? uint32_t{IBV_PORT_INIT} : to);
  if ((state() == IBV_PORT_ACTIVE) != (from == IBV_PORT_ACTIVE))
    port_.wiring.tell(state() == IBV_PORT_ACTIVE);
  return true;
}

Block SubnetAgent::counters(const Block& given) const {
  require(given[{1, 1}] == port_.wiring.number, "the counters of port {} are asked for", given[{1, 1}]);
  const auto [frames_in, bytes_in, frames_out, bytes_out] = port_.traffic;
  return Block(given)
      .set({24, 4}, bytes_out / 4)
      .set({28, 4}, bytes_in / 4)
      .set({32, 4}, frames_out)
      .set({36, 4}, frames_in);
}

std::optional<Block> SubnetAgent::note_bad_pkey(uint32_t source_lid, uint16_t pkey) {
  constexpr uint32_t kTrap = 5, kNotice = 2, kBadPkey = 257;
  info_.set({46, 2}, std::min(info_[{46, 2}] + 1, 0xffffU));
  if (!info_.has(kManagerLid)) return std::nullopt;
  return Block(256)
      .set({0, 3}, 0x010101)
      .set(kMethod, kTrap)
      .set(kAttribute, kNotice)
      .set({64, 4}, 0x82000001)
      .set({68, 2}, kBadPkey)
      .set({70, 2}, lid())
      .set({76, 2}, source_lid)
      .set({78, 2}, lid())
      .set({80, 4}, pkey);
}

}  // namespace rdmapmd::model::mellanox
