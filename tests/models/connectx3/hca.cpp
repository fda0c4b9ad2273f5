#include "models/connectx3/hca.h"

#include "models/connectx3/qp.h"
#include "models/mellanox/infiniband_port.h"

namespace rdmapmd::model::connectx3 {
namespace {

constexpr size_t kUarBytes = size_t{1} << kLogUarBytes;
constexpr uint32_t kFirstFreeUar = 128;

// Linux asks even an Ethernet port's agent for its partition keys, and for the node's GUID.
Block answer_to(Block mad, const Options& options) {
  constexpr uint32_t kPartitionTable = 0x16;
  mad.set({3, 1}, 0x81);
  if (mad[{16, 2}] != kPartitionTable) return mad.put(64 + 14, options.mac);
  return mad.set({64, 2}, mad.has({20, 4}) ? 0 : wire::kDefaultPkey);
}

}  // namespace

Hca::Hca(Function& owner, const Options& kind, const PageList& context_memory, uint64_t context_bytes,
         Command& command)
    : mellanox::Hca(owner, context_memory, command),
      log_fetches(parameters[{0x97, 1, 0, 3}]),
      options_(kind),
      aux_table_{"auxiliary", parameters.wide({0x70, 8}), kAuxBytes, qp_table.entries, qp_table.reserved},
      alt_table_{"alternate path", parameters.wide({0x60, 8}), kAltBytes, qp_table.entries,
                 qp_table.reserved},
      fetch_table_{"read", parameters.wide({0x90, 8}) & ~uint64_t{31},
                   kFetchBytes << parameters[{0x97, 1, 0, 3}], qp_table.entries, qp_table.reserved},
      eqe_size_(parameters.has({0x58, 4, 29, 1}) ? 64 : 32),
      cqe_size_(parameters.has({0x58, 4, 30, 1}) ? 64 : 32) {
  require(parameters[{0, 1}] == 2, "the version is wrong");
  require(parameters.has({0xd8, 1, 3, 1}), "only steering by the multicast table is modelled");
  require((eq_table.entries == 1U << 31) == kind.pro, "the EQs are counted in the other firmware's way");
  // Linux names all of the system's EQs, and makes room for its own share.
  if (kind.pro) eq_table.entries = std::min(parameters[{0x8a, 2}], kOwnEqs);
  // Without the later way, the doorbells of the first EQs lie in the firmware's own UARs.
  if (!kind.pro) eq_table.reserved = 4 * uint64_t{kReservedUars};
  check_tables({&aux_table_, &alt_table_, &fetch_table_}, {{parameters.wide({0x108, 8}), kCmptBytes << 26}},
               context_bytes);
  for (unsigned type = 0; type < 4; ++type) check_control_entry(type, 0);
  log_pds = kLogPds;
  buckets = 1U << parameters[{0xd7, 1}];
  windows_enabled = parameters.has({0xf8, 1, 7});
  for (unsigned number = 1; number <= kind.ports; ++number)
    if (kind.infiniband)
      ports.push_back(std::make_unique<InfinibandPort>(
          wiring_of(number, kind.ports),
          SubnetAgent::Node{kind.mac, owner.identity.device, kind.ports, IBV_MTU_4096}));
    else
      ports.push_back(std::make_unique<EthernetPort>(wiring_of(number, kind.ports), kind.pro, v2_udp_port_));
}

// Each QP, SRQ, CQ and EQ has one.
void Hca::check_control_entry(unsigned type, uint64_t index) const {
  std::ignore =
      memory.bus_address(parameters.wide({0x108, 8}) + ((uint64_t{type} << 24) + index) * kCmptBytes, "cMPT");
}

void Hca::check_uar(uint32_t uar) const {
  require(uar >= (options_.pro ? kReservedUars : kFirstFreeUar) && uar < kUarBytes / kPage,
          "UAR {} is not for queues", uar);
}

Translation Hca::translation_at(const Block& context, size_t offset) const {
  return {card, memory, mtt_table, context.wide({offset + 3, 5}), 12 + context[{offset, 1, 0, 6}]};
}

Translation Hca::pages_of_region(const Block& context) const {
  return {card, memory, mtt_table, context.wide({0x2c, 8}), context[{0x38, 4}]};
}

EthernetPort& Hca::ethernet_port(unsigned number) {
  require(!port(number).is_infiniband(), "port {} runs InfiniBand", number);
  return static_cast<EthernetPort&>(port(number));
}

OwnedRing Hca::ring_in(const Block& context, size_t stride) const {
  return {translation_at(context, 0x18), context[{0xc, 1, 0, 5}], stride, true};
}

Record Hca::record_at(uint64_t address) const {
  card.locate(address, false);
  return [this, address] { return card.dma_read(address, 4)[{0, 4}]; };
}

Eq Hca::make_eq(Command& command) {
  check_control_entry(3, command.modifier);
  eq_table.check(memory, command.modifier);
  const Block& context = command.read(64);
  return {card, ring_in(context, eqe_size_), context[{0x17, 1}], context[{2, 1, 0, 4}] == 9};
}

Cq Hca::make_cq(Command& command) {
  check_control_entry(2, command.modifier);
  cq_table.check(memory, command.modifier);
  const Block& context = command.read(64);
  const uint64_t record = context.wide({0x38, 8});
  require(record % 8 == 0 && record_at(record)() == 0, "the doorbell record is not aligned, or not 0");
  return {*this,
          ring_in(context, cqe_size_),
          {command.modifier, context[{0x17, 1}], context[{0xd, 3}], record_at(record),
           [alarm = record_at(record + 4)](uint32_t request, uint32_t index) {
             return alarm() == (request << 24 | index);
           }}};
}

// Linux gives a basic SRQ the domain 0, and hands out domains from 1, whatever the firmware reserves.
Srq Hca::make_srq(Command& command) {
  check_control_entry(1, command.modifier);
  srq_table.check(memory, command.modifier);
  const Block& context = command.read(48);
  const uint32_t domain = context[{6, 2}], cq = context[{9, 3}];
  require(domain == 0 || cqs.contains(cq), "there is no CQ {}", cq);
  if (domain != 0) command.subject = "xrc";
  return {*this,
          command,
          {context[{0x18, 4}], translation_at(context, 0x10), context[{4, 1, 0, 3}],
           record_at(context.wide({0x28, 8})), [](const Block& entry) { return entry[{2, 2}]; }, domain, cq}};
}

std::unique_ptr<mellanox::Qp> Hca::make_qp(Command& command) {
  const uint64_t index = command.modifier % qp_table.entries;
  for (const Table* table : {&aux_table_, &alt_table_, &fetch_table_}) table->check(memory, index);
  check_control_entry(0, index);
  const Block context = context_in(command);
  return std::make_unique<Qp>(*this, command, context, kind_in(context));
}

Qp::Kind Hca::kind_in(const Block& context) const {
  using namespace qpc;
  using Kind = Qp::Kind;
  constexpr uint32_t kNoMtu = 7;
  const uint32_t service = context[kService];
  if (const auto special = special_kind(context[kNumber]))
    return require(service == 7, "a special QP has service {}", service), *special;
  require(context[kNumber] / 8 * 8 != special_qps[0], "the four after the special QPs are the firmware's");
  if (service == 7) return context[kMtu] == kNoMtu ? Kind::ethernet : Kind::qp1_v2;
  const bool marked = context[kNumber] >> 23 != 0;
  if (service == 6) {
    require(marked == context.has(kXrcDomain), "just an XRC target has a domain, and bit 23");
    return marked ? Kind::xrc_target : Kind::xrc_initiator;
  }
  require(service == 0 || service == 1 || service == 3, "there is no service {}", service);
  require(!marked, "bit 23 of a number is XRC's");
  return service == 0 ? Kind::rc : service == 1 ? Kind::uc : Kind::ud;
}

std::vector<uint32_t> Hca::members_in(const Block& group) const {
  require(group[{5, 3}] <= group_table.entry_size / 4 - 8, "the group has too many QPs");
  std::vector<uint32_t> members(group[{5, 3}]);
  for (size_t i = 0; i < members.size(); ++i) members[i] = group[{33 + 4 * i, 3}];
  return members;
}

void Hca::on_other_frame(unsigned at, const Arrival& arrival) {
  constexpr uint32_t kEthernetGroup = 1;
  const wire::Mac& to = view<wire::Ethernet>(arrival.frame.data()).destination;
  const auto key =
      Block(16).set({5, 1}, at).set({7, 1}, is_group(to) ? 0 : 2).put(10, to).raw<wire::Address>(0);
  for (const uint32_t number : members_of(key, kEthernetGroup))
    if (qps.contains(number)) static_cast<Qp&>(qp(number)).on_frame(arrival);
}

void Hca::execute(Command& command) {
  using enum Opcode;
  using transport::Stat;
  const unsigned number = command.modifier & 0xff;
  switch (command.opcode) {
    case QUERY_FUNC:
      return command.answer(
          Block(256).set({4, 2}, eq_table.reserved).set({6, 2}, kOwnEqs).set({0xb, 1}, kReservedUars));
    case MAD_IFC:
      if (port(number).is_infiniband()) break;
      return command.answer(answer_to(card.dma_read(command.in, 256), options_));
    case SET_NODE: return;
    case CONF_SPECIAL_QP:
      require(command.modifier % 8 == 0, "the special QPs are not aligned");
      special_qps = {command.modifier, command.modifier + 2};
      return;
    case CONFIG_DEV:
      require(options_.pro, "only the Pro has it");
      if (command.variant == 1) return command.answer(Block(132).set({0x16, 2}, v2_udp_port_));
      if (command.read(132).has({0, 4, 3, 1})) v2_udp_port_ = static_cast<uint16_t>(command.inbox[{0x16, 2}]);
      return;
    case QUERY_IF_STAT: {
      Block counter(256);
      for (size_t i = 0; i < ports.back()->traffic.size(); ++i)
        counter.set({16 + 8 * i, 8}, ports.back()->traffic[i]);
      return command.answer(counter);
    }
    case DIAG_RPRT:
      return command.answer(Block(0x200)
                                .set({0x68, 4}, stats[Stat::tx_rnr_naks])
                                .set({0x6c, 4}, stats[Stat::rx_rnr_naks])
                                .set({0x100, 4}, stats[Stat::tx_sequence_naks])
                                .set({0x104, 4}, stats[Stat::rx_sequence_naks]));
    case SET_PORT:
      // Its variant chooses the link of a port that can run either.
      if (const Port& own = port(number); command.variant == 1 && own.is_infiniband() && !own.running)
        ports[number - 1] = std::make_unique<EthernetPort>(own.wiring, options_.pro, v2_udp_port_);
      break;
    case SET_MCAST_FLTR: ethernet_port(number).filters_multicast = false; return;
    case SET_VLAN_FLTR: ethernet_port(number); return;
    case DUMP_ETH_STATS: return command.answer(Block(kPage));
    case MODIFY_CQ:
      require(cqs.contains(command.modifier), "there is no CQ {}", command.modifier);
      if (command.variant != 0) return;
      command.subject = "resize";
      return cqs.at(command.modifier).resize(ring_in(command.read(64), cqe_size_));
    case TO_RST_QP: require(command.variant == 2, "a reset with a mailbox is not modelled"); break;
    default: break;
  }
  mellanox::Hca::execute(command);
}

void Hca::ring(size_t offset, unsigned size, uint64_t value) {
  if (offset >= kUarBytes && size == 8) return ring_blue_flame(offset - kUarBytes, value);
  const auto uar = static_cast<uint32_t>(offset / kPage);
  const size_t place = offset % kPage;
  const uint32_t word = be32toh(static_cast<uint32_t>(value));
  if (place == 0x14 && size == 4) return static_cast<Qp&>(qp(word >> 8)).ring(uar, nullptr);
  if (place == 0x20 && size == 8 && cqs.contains(word & 0xffffff))
    return cqs.at(word & 0xffffff).arm(uar, be64toh(value));
  const auto eq = eqs.find(4 * uar + static_cast<uint32_t>(place - 0x800) / 8);
  if (place < 0x800 || place >= 0x820 || place % 8 != 0 || size != 4 || eq == eqs.end())
    throw Violation("{:#x} is written at {:#x} of UAR {}", value, place, uar);
  eq->second.consume(word);
  if (word >> 31 != 0) eq->second.arm();
}

// A request arrives in ascending order, and in whole chunks of 64 bytes.
void Hca::ring_blue_flame(size_t offset, uint64_t value) {
  constexpr size_t kBuffer = (size_t{1} << kLogBlueFlameBytes) / 2;
  Block& copy = blue_flame_[offset / kBuffer];
  if (offset % kBuffer != copy.bytes.size())
    throw Violation("BlueFlame is written out of order, at {:#x}", offset);
  copy.bytes.resize(copy.bytes.size() + 8);
  copy.put(offset % kBuffer, value);
  if (copy.bytes.size() % 64 != 0 || copy.bytes.size() < 16 * size_t{copy[{7, 1, 0, 6}]}) return;
  const Block whole = std::exchange(copy, Block());
  static_cast<Qp&>(qp(whole[{4, 3}])).ring(static_cast<uint32_t>(offset / kPage), &whole);
}

}  // namespace rdmapmd::model::connectx3
