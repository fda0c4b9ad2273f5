// The commands and registers of the port and the vport. The offsets are those of Linux's mlx5_ifc.h.
#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {
namespace {

// nic_vport_context.
namespace vport {
constexpr size_t kSize = 0x100, kPermanentMac = 0xf6, kList = 0x100;
constexpr Field kInlineMode = bits(5, 3), kNoMulticastLoopback = bits(0x1d, 1),
                kNoUnicastLoopback = bits(0x1e, 1), kRoce = bits(0x1f, 1), kMtu = bits(0x130, 16),
                kSystemImageGuid = bits(0x140, 64), kPortGuid = bits(0x180, 64), kNodeGuid = bits(0x1c0, 64),
                kQkeyViolations = bits(0x340, 16), kPromiscuousUnicast = bits(0x780, 1),
                kPromiscuousMulticast = bits(0x781, 1), kPromiscuous = bits(0x782, 1),
                kListType = bits(0x785, 3), kListSize = bits(0x794, 12);
}  // namespace vport

constexpr Field kLocalPort = bits(8, 8);

uint64_t guid_of(const wire::Mac& mac) {
  const uint64_t number = Block(6).put(0, mac).wide({0, 6});
  return number == 0 ? 0 : (number >> 24) << 40 | uint64_t{0x0300} << 24 | (number & 0xffffff);
}

}  // namespace

bool Port::execute(Command& command) {
  switch (command.opcode()) {
    case Opcode::QUERY_VPORT_STATE:
      command.out.set(bits(0x78, 4), 1).set(bits(0x7c, 4), is_up_ ? 1 : 0);
      break;
    case Opcode::QUERY_NIC_VPORT_CONTEXT: query_vport(command); break;
    case Opcode::MODIFY_NIC_VPORT_CONTEXT: modify_vport(command); break;
    case Opcode::SET_ROCE_ADDRESS: set_roce_address(command); break;
    case Opcode::QUERY_HCA_VPORT_PKEY: command.reply(0x10, Block(4).set({2, 2}, wire::kDefaultPkey)); break;
    case Opcode::QUERY_VPORT_COUNTER: query_counters(command); break;
    case Opcode::SET_L2_TABLE_ENTRY:
    case Opcode::DELETE_L2_TABLE_ENTRY: set_l2_entry(command); break;
    case Opcode::ACCESS_REG: access_register(command); break;
    default: return false;
  }
  return true;
}

void Port::query_vport(Command& command) const {
  using namespace vport;
  const auto flag = [](bool value) { return value ? 1U : 0U; };
  Block context(kSize);
  context.set(kInlineMode, hca_.caps.inline_mode == Capabilities::InlineMode::not_required ? 0 : kInlineL2)
      .set(kNoMulticastLoopback, flag(!loops_multicast_))
      .set(kNoUnicastLoopback, flag(!loops_unicast_))
      .set(kRoce, flag(roce_enabled_))
      .set(kMtu, vport_mtu_)
      .set(kQkeyViolations, qkey_violations_)
      .set(kPromiscuousUnicast, flag(promiscuous_unicast_))
      .set(kPromiscuousMulticast, flag(promiscuous_multicast_))
      .set(kPromiscuous, flag(promiscuous_))
      .put(kPermanentMac, options_.mac);
  for (const Field& field : {kSystemImageGuid, kPortGuid, kNodeGuid})
    context.set(field, guid_of(options_.mac));
  command.reply(0x10, context);
}

// A field that field_select does not select is left unread, and so is reported if it is set.
void Port::modify_vport(Command& command) {
  using namespace vport;
  const Input context = command.in.at(0x100);
  const auto selects = [&](size_t offset, const char* name) {
    const bool is_selected = command.in.has(bits(0x60 + offset, 1));
    if (is_selected) command.subject += (command.subject.empty() ? "" : "+") + std::string(name);
    return is_selected;
  };
  context.require_size(kSize);
  if (hca_.caps.disable_local_lb && selects(0x14, "uc-loopback"))
    loops_unicast_ = !context.has(kNoUnicastLoopback);
  if (hca_.caps.disable_local_lb && selects(0x15, "mc-loopback"))
    loops_multicast_ = !context.has(kNoMulticastLoopback);
  if (selects(0x19, "mtu")) {
    require(context[kMtu] <= kMaxMtu, "the MTU is {}", context[kMtu]);
    vport_mtu_ = context[kMtu];
  }
  if (selects(0x1b, "promiscuous")) {
    promiscuous_unicast_ = context.has(kPromiscuousUnicast);
    promiscuous_multicast_ = context.has(kPromiscuousMulticast);
    promiscuous_ = context.has(kPromiscuous);
  }
  if (selects(0x1d, "list")) {
    set_address_list(context);
    command.subject += std::to_string(context[kListType]);
  }
  if (selects(0x1e, "roce")) {
    require(has_roce(), "the function has no RoCE");
    roce_enabled_ = context.has(kRoce);
  }
}

// The list of VLANs only informs the PF's driver.
void Port::set_address_list(const Input& context) {
  using namespace vport;
  enum : uint8_t { kUnicastList, kMulticastList, kVlanList };
  const uint32_t type = context[kListType], size = context[kListSize];
  if (type == kVlanList) return context.accept(kList, context.size() - kList);
  require(type < kVlanList && size <= 1U << (type == kUnicastList ? kLogMaxUcList : kLogMaxMcList),
          "list {} has {} addresses", type, size);
  std::set<wire::Mac> list;
  for (size_t i = 0; i < size; ++i) {
    const auto mac = context.raw<wire::Mac>(kList + 8 * i + 2);
    require(mellanox::is_multicast(mac) == (type == kMulticastList), "address {} is of the other list's kind",
            i);
    list.insert(mac);
  }
  (type == kUnicastList ? unicast_list_ : multicast_list_) = list;
}

void Port::set_roce_address(Command& command) {
  constexpr Field kHasVlan = bits(0x83, 1), kVlan = bits(0x84, 12), kIsIpv6 = bits(0xd7, 1),
                  kVersion = bits(0xd8, 8);
  const Input given = command.in.at(0x10);
  const uint32_t index = command.in[bits(0x40, 16)];
  RoceAddress address{
      given.raw<wire::Address>(0), given.raw<wire::Mac>(0x12), {}, given[kVersion] == 2 ? 2U : 1U};
  if (given.has(kHasVlan)) address.vlan = given[kVlan];
  const bool is_v6 = given.has(kIsIpv6);
  given.require_size(0x20);
  require(has_roce() && index < hca_.caps.roce_address_table_size, "there is no RoCE address {}", index);
  require(given[kVersion] == 0 || given[kVersion] == 2, "there is no roce_version {}", given[kVersion]);
  if (address.gid == wire::Address{}) {
    command.subject = "none";
    addresses_.erase(index);
    return;
  }
  command.subject = address.version == 1 ? "v1" : is_v6 ? "ipv6" : "ipv4";
  require(roce_enabled_, "roce_en is not set in the vport's context");
  require(address.version == 1 || is_v6 != address.gid.is_ipv4(), "the address has the wrong roce_l3_type");
  require(address.mac != wire::Mac{} && !mellanox::is_multicast(address.mac),
          "the address has no unicast MAC");
  addresses_[index] = address;
}

void Port::set_l2_entry(const Command& command) {
  const uint32_t index = command.in[bits(0xa8, 24)];
  command.in.require_size(0x40);
  require(hca_.caps.eswitch_manager, "only the manager of the e-switch has the L2 table");
  require(index < 1U << kLogMaxL2Table, "there is no entry {}", index);
  if (command.opcode() == Opcode::SET_L2_TABLE_ENTRY)
    l2_table_[index] = command.in.raw<wire::Mac>(0x22);
  else
    require(l2_table_.erase(index) == 1, "entry {} is not set", index);
}

void Port::query_counters(Command& command) const {
  Block counters(0x200);
  command.in.require_size(0x20);
  for (size_t kind = 0, at = 0x20; kind < kKinds; ++kind)
    for (const Count& count : {received_[kind], sent_[kind]})
      counters.set({at, 8}, count.frames).set({at + 8, 8}, count.bytes), at += 16;
  command.reply(0x10, counters);
}

void Port::access_register(Command& command) {
  enum : uint16_t {
    kPmtu = 0x5003,
    kPtys = 0x5004,
    kPaos = 0x5006,
    kPfcc = 0x5007,
    kPpcnt = 0x5008,
    kNodeDescription = 0x6001
  };
  const uint32_t id = command.in[bits(0x50, 16)];
  const Input given = command.in.at(0x10);
  const bool writes = command.op_mod() == 0;
  const auto answer = [&](const char* name, const Block& contents) {
    command.subject = name + std::string(writes ? "-write" : "");
    given.require_size(contents.bytes.size());
    command.reply(0x10, contents);
  };
  require(command.op_mod() <= 1, "there is no op_mod {}", command.op_mod());
  if (id == kNodeDescription) return answer("NODE_DESC", given.block(0, 64));
  require(id >= kPmtu && id <= kPpcnt && !options_.infiniband, "register {:#x} is not modelled", id);
  require(given[kLocalPort] == 1, "there is no port {}", given[kLocalPort]);
  if (id == kPmtu) return answer("PMTU", access_mtu(given, writes));
  if (id == kPaos) return answer("PAOS", access_status(given, writes));
  if (id == kPfcc) return answer("PFCC", access_pause(given, writes));
  require(!writes && (id == kPtys || id == kPpcnt), "this access to register {:#x} is not modelled", id);
  answer(id == kPtys ? "PTYS" : "PPCNT", id == kPtys ? read_speeds(given) : read_counters(given));
}

Block Port::access_mtu(const Input& given, bool writes) {
  constexpr Field kMax = bits(0x20, 16), kAdmin = bits(0x40, 16), kOperational = bits(0x60, 16);
  if (writes) require(given[kAdmin] >= 68 && given[kAdmin] <= kMaxMtu, "the MTU is {}", given[kAdmin]);
  if (writes && !options_.virtual_function) port_mtu_ = given[kAdmin];
  return Block(0x10)
      .set(kLocalPort, 1)
      .set(kMax, kMaxMtu)
      .set(kAdmin, port_mtu_)
      .set(kOperational, port_mtu_);
}

Block Port::access_status(const Input& given, bool writes) {
  enum : uint8_t { kUp = 1, kDown };
  constexpr Field kAdmin = bits(0x14, 4), kOperational = bits(0x1c, 4), kSetsAdmin = bits(0x20, 1);
  if (writes)
    require(given.has(kSetsAdmin) && (given[kAdmin] == kUp || given[kAdmin] == kDown),
            "a write lacks ase, or a status");
  if (writes && !options_.virtual_function) is_admin_up_ = given[kAdmin] == kUp;
  step();
  return Block(0x10)
      .set(kLocalPort, 1)
      .set(kAdmin, is_admin_up_ ? kUp : kDown)
      .set(kOperational, is_up_ ? kUp : kDown);
}

// The model's cable never pauses, so the settings are only kept.
Block Port::access_pause(const Input& given, bool writes) {
  constexpr Field kPauseTx = bits(0x40, 1), kPfcTx = bits(0x48, 8), kPauseRx = bits(0x60, 1),
                  kPfcRx = bits(0x68, 8);
  if (writes) {
    given.accept({bits(0x28, 8), bits(0x38, 8)});  // the masks of priorities
    for (const Field& field : {kPauseTx, kPfcTx, kPauseRx, kPfcRx})
      if (const uint32_t value = given[field]; !options_.virtual_function) pause_.set(field, value);
  }
  return pause_.set(kLocalPort, 1);
}

// The ConnectX-4 Lx runs 25GBASE-CR. The ConnectX-6 Dx runs 100GBASE-CR4, and has the extended fields too.
Block Port::read_speeds(const Input& given) const {
  constexpr Field kProtocols = bits(0x1d, 3);
  constexpr uint32_t kEthernet = 4;
  require(given[kProtocols] == kEthernet, "proto_mask is not that for Ethernet");
  const bool is_lx = options_.generation == Generation::connectx4_lx;
  const uint32_t legacy = 1U << (is_lx ? 27 : 20), extended = is_lx ? 0 : 1U << 9;
  Block speeds = Block(0x40).set(kLocalPort, 1).set(kProtocols, kEthernet);
  for (const size_t offset : {0x40U, 0xa0U, 0x100U})  // supported, allowed and operational
    if (offset != 0x100 || is_up_)
      speeds.set(bits(offset, 32), extended).set(bits(offset + 0x20, 32), legacy);
  return speeds;
}

// Only the IEEE 802.3 counter group counts anything. The other groups are for errors and priorities.
Block Port::read_counters(const Input& given) const {
  constexpr Field kGroup = bits(0x1a, 6), kPriority = bits(0x3b, 5);
  Block counters =
      Block(0x100).set(kLocalPort, 1).set(kGroup, given[kGroup]).set(kPriority, given[kPriority]);
  if (given.has(kGroup)) return counters;
  return counters.set({8, 8}, to_cable_.frames)
      .set({0x10, 8}, from_cable_.frames)
      .set({0x28, 8}, to_cable_.bytes)
      .set({0x30, 8}, from_cable_.bytes);
}

}  // namespace rdmapmd::model::connectx4
