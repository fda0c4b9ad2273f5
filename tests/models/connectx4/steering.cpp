#include "models/connectx4/hca.h"
#include "models/connectx4/ip_packet.h"

namespace rdmapmd::model::connectx4 {
namespace {

// The input of the commands for an RQT and for a TIR, which have its context at 0x20.
namespace rss {
constexpr Field kModifyMask = bits(0x80, 64), kRqtCapacity = bits(0x1b0, 16), kRqtSize = bits(0x1d0, 16);
constexpr Field kDispatch = bits(0x120, 4), kRq = bits(0x1e8, 24), kSymmetric = bits(0x200, 1),
                kRqt = bits(0x208, 24), kHashFunction = bits(0x220, 4), kSelfLoopback = bits(0x226, 2),
                kTransportDomain = bits(0x228, 24);
constexpr size_t kHashKeyAndFields = 0x48, kHashBytes = 0x30;
}  // namespace rss

// The input of the commands for flow tables, groups and entries.
namespace flow {
constexpr Field kTableType = bits(0x80, 8), kTable = bits(0xa8, 24), kModifyMask = bits(0x70, 16),
                kMissAction = bits(0xc4, 4), kLevel = bits(0xc8, 8), kLogSize = bits(0xd8, 8),
                kMissTable = bits(0xe8, 24);
constexpr Field kGroupToDestroy = bits(0xc0, 32), kFirstIndex = bits(0xe0, 32), kLastIndex = bits(0x120, 32),
                kCriteria = bits(0x1f8, 8);
constexpr Field kEntryModifyMask = bits(0xd8, 8), kIndex = bits(0x100, 32), kGroup = bits(0x220, 32),
                kTag = bits(0x248, 24), kAction = bits(0x270, 16), kDestinationCount = bits(0x288, 24);
constexpr size_t kMask = 0x40, kValue = 0x80, kDestinations = 0x340;
}  // namespace flow

// The outer headers that an entry matches (fte_match_set_lyr_2_4 in Linux).
namespace match {
constexpr size_t kSize = 0x40, kSourceIp = 0x20, kDestinationIp = 0x30;
constexpr Field kSourceMac{0, 6}, kEtherType{6, 2}, kDestinationMac{8, 6}, kVlanTag{14, 2}, kProtocol{16, 1},
    kHasCvlan = bits(0x90, 1), kHasSvlan = bits(0x91, 1), kTcpPorts{0x14, 4}, kUdpPorts{0x1c, 4};
}  // namespace match

Block headers_of(const RxFrame& rx) {
  using namespace match;
  Block frame, headers(kSize);
  frame.bytes = rx.frame;
  headers.set(kDestinationMac, frame.wide({0, 6}))
      .set(kSourceMac, frame.wide({6, 6}))
      .set(kEtherType, frame[{12, 2}]);
  headers.set(kHasCvlan, rx.vlan_tag ? 1 : 0).set(kVlanTag, rx.vlan_tag.value_or(0));
  const auto ip = IpPacket::in(frame);
  if (!ip) return headers;
  const size_t size = ip->is_v6 ? 16 : 4;
  std::ranges::copy(frame.slice(ip->addresses, size), &headers.bytes[kSourceIp + 16 - size]);
  std::ranges::copy(frame.slice(ip->addresses + size, size), &headers.bytes[kDestinationIp + 16 - size]);
  if ((ip->protocol == IpPacket::kTcp || ip->protocol == IpPacket::kUdp) && ip->transport + 4 <= ip->end)
    headers.set(ip->protocol == IpPacket::kTcp ? kTcpPorts : kUdpPorts, frame[{ip->transport, 4}]);
  return headers.set(kProtocol, ip->protocol);
}

bool matches(const Block& headers, const Block& mask, const Block& value) {
  for (size_t i = 0; i < match::kSize; ++i)
    if ((headers.bytes[i] & mask.bytes[i]) != value.bytes[i]) return false;
  return true;
}

// The model computes no RSS hash, and never loops a frame back, so it has no use for these.
void accept_hash_and_loopback(const Input& in) {
  in.require_size(Hca::kPageList);
  in.accept({rss::kSymmetric, rss::kHashFunction, rss::kSelfLoopback});
  in.accept(rss::kHashKeyAndFields, rss::kHashBytes);
}

}  // namespace

Steering::Steering(Hca& hca)
    : hca_(hca),
      rqts_(hca.random, "RQT", kLogMaxOthers),
      tirs_(hca.random, "TIR", kLogMaxOthers),
      tables_(hca.random, "flow table", kLogMaxFtNumber) {}

bool Steering::execute(Command& command) {
  constexpr uint64_t kRqList = 1, kHashAndLoopback = 0x14;
  const Input& in = command.in;
  switch (command.opcode()) {
    case Opcode::CREATE_RQT:
      require(in[rss::kRqtCapacity] <= 1U << kLogMaxRqtSize, "the RQT is too large");
      command.reply(rqts_.create(in[rss::kRqtCapacity], rqs_of(in, in[rss::kRqtCapacity])));
      break;
    case Opcode::MODIFY_RQT: {
      Rqt& rqt = *rqts_[command.number()];
      require(in.wide(rss::kModifyMask) == kRqList, "only the list of RQs can be modified");
      rqt.rqs = rqs_of(in, rqt.capacity);
      break;
    }
    case Opcode::DESTROY_RQT: rqts_.destroy(command.number()); break;
    case Opcode::CREATE_TIR:
      command.subject = in.has(rss::kDispatch) ? "indirect" : "direct";
      command.reply(create_tir(in));
      break;
    case Opcode::MODIFY_TIR:
      require(tirs_[command.number()] && (in.wide(rss::kModifyMask) & ~kHashAndLoopback) == 0,
              "these fields cannot be modified");
      accept_hash_and_loopback(in);
      break;
    case Opcode::DESTROY_TIR: tirs_.destroy(command.number()); break;
    default: return execute_on_table(command);
  }
  return true;
}

std::vector<Ref<Rq>> Steering::rqs_of(const Input& in, uint32_t capacity) const {
  require(std::has_single_bit(in[rss::kRqtSize]) && in[rss::kRqtSize] <= capacity, "the RQT has {} RQs",
          in[rss::kRqtSize]);
  std::vector<Ref<Rq>> rqs;
  for (size_t i = 0; i < in[rss::kRqtSize]; ++i) rqs.push_back(hca_.rqs[in[{Hca::kPageList + 4 * i, 4}]]);
  return rqs;
}

uint32_t Steering::create_tir(const Input& in) {
  require(in[rss::kDispatch] <= 1, "there is no disp_type {}", in[rss::kDispatch]);
  accept_hash_and_loopback(in);
  const bool is_direct = !in.has(rss::kDispatch);
  return tirs_.create(hca_.transport_domains[in[rss::kTransportDomain]],
                      is_direct ? hca_.rqs[in[rss::kRq]] : nullptr,
                      is_direct ? nullptr : rqts_[in[rss::kRqt]]);
}

bool Steering::execute_on_table(Command& command) {
  using namespace flow;
  const Input& in = command.in;
  switch (command.opcode()) {
    case Opcode::CREATE_FLOW_TABLE:
      require(in[kLogSize] <= kLogMaxFtSize, "the table has 2^{} entries", in[kLogSize]);
      command.reply(tables_.create(in[kLevel], 1U << in[kLogSize], miss_table(in, in[kLevel]),
                                   Table<Group>(hca_.random, "flow group", kLogMaxFtSize)));
      break;
    case Opcode::MODIFY_FLOW_TABLE:
      require(in[kModifyMask] == 1, "only the table for a miss can be modified");
      table_of(in).on_miss = miss_table(in, table_of(in).level);
      break;
    case Opcode::DESTROY_FLOW_TABLE:
      require(table_of(in).groups.leftovers().empty(), "the table still has groups");
      tables_.destroy(in[kTable]);
      break;
    case Opcode::SET_FLOW_TABLE_ROOT: root_ = command.op_mod() == 0 ? tables_[in[kTable]] : nullptr; break;
    case Opcode::CREATE_FLOW_GROUP: command.reply(create_group(in)); break;
    case Opcode::DESTROY_FLOW_GROUP: table_of(in).groups.destroy(in[kGroupToDestroy]); break;
    case Opcode::SET_FLOW_TABLE_ENTRY: set_entry(command); break;
    case Opcode::DELETE_FLOW_TABLE_ENTRY:
      require(table_of(in).entries.erase(in[kIndex]) == 1, "there is no entry {}", in[kIndex]);
      break;
    default: return false;
  }
  in.require_size(0x40);
  require(!in.has(kTableType), "only the NIC's receive tables are modelled");
  return true;
}

Steering::FlowTable& Steering::table_of(const Input& in) const { return *tables_[in[flow::kTable]]; }

Ref<Steering::FlowTable> Steering::next_table(uint32_t number, uint32_t after_level) const {
  require(tables_[number]->level > after_level, "a table leads to one whose level is not higher");
  return tables_[number];
}

Ref<Steering::FlowTable> Steering::miss_table(const Input& in, uint32_t level) const {
  require(in[flow::kMissAction] <= 1, "there is no miss action {}", in[flow::kMissAction]);
  return in.has(flow::kMissAction) ? next_table(in[flow::kMissTable], level) : nullptr;
}

uint32_t Steering::create_group(const Input& in) {
  using namespace match;
  FlowTable& table = table_of(in);
  const uint32_t first = in[flow::kFirstIndex], last = in[flow::kLastIndex];
  const Block mask = in.block(flow::kMask, kSize);
  in.require_size(0x400);
  require(first <= last && last < table.size, "the group has the entries {} to {}", first, last);
  for (const auto& [number, other] : table.groups)
    require(last < other->first || first > other->last, "the group overlaps group {:#x}", number);
  require(in[flow::kCriteria] == (mask.bytes == Bytes(kSize) ? 0 : 1),
          "match_criteria_enable must select the outer headers if and only if they have a mask");
  mellanox::require_only(mask, "the mask",
                         {kSourceMac,
                          kEtherType,
                          kDestinationMac,
                          kVlanTag,
                          kProtocol,
                          kHasCvlan,
                          kHasSvlan,
                          kTcpPorts,
                          kUdpPorts,
                          {kSourceIp, 8},
                          {kSourceIp + 8, 8},
                          {kDestinationIp, 8},
                          {kDestinationIp + 8, 8}});
  return table.groups.create(first, last, mask);
}

void Steering::set_entry(const Command& command) {
  using namespace flow;
  enum : uint8_t { kDrop = 2, kForward = 4 };
  enum : uint8_t { kToTable = 1, kToTir };
  const Input& in = command.in;
  FlowTable& table = table_of(in);
  Entry entry{table.groups[in[kGroup]], in.block(kValue, match::kSize)};
  in.accept({kTag, kEntryModifyMask});
  require(in[kIndex] >= entry.group->first && in[kIndex] <= entry.group->last, "entry {} is not in its group",
          in[kIndex]);
  require(command.op_mod() == (table.entries.contains(in[kIndex]) ? 2 : 0),
          "op_mod must be 2 if entry {} exists, or else 0", in[kIndex]);
  require(matches(entry.value, entry.group->mask, entry.value),
          "the entry has bits that its group does not match");
  require(in[kAction] == (in.has(kDestinationCount) ? kForward : kDrop),
          "the entry must drop, or forward to destinations");
  for (size_t i = 0; i < in[kDestinationCount]; ++i) {
    const uint32_t type = in[{kDestinations + 8 * i, 1}], number = in[{kDestinations + 8 * i + 1, 3}];
    require(type == kToTir || (type == kToTable && !entry.table),
            "the entry cannot have a destination of type {}", type);
    if (type == kToTir)
      entry.tirs.push_back(tirs_[number]);
    else
      entry.table = next_table(number, table.level);
  }
  table.entries.insert_or_assign(in[kIndex], std::move(entry));
}

void Steering::receive(const RxFrame& rx) const {
  const Block headers = headers_of(rx);
  for (Ref<FlowTable> table = root_.lock(); table;) {
    const auto hit = std::ranges::find_if(table->entries, [&](const auto& each) {
      return matches(headers, each.second.group->mask, each.second.value);
    });
    if (hit == table->entries.end()) {
      table = table->on_miss;
      continue;
    }
    for (const Ref<Tir>& tir : hit->second.tirs) (tir->rq ? tir->rq : tir->rqt->rqs.front())->receive(rx);
    table = hit->second.table;
  }
}

}  // namespace rdmapmd::model::connectx4
