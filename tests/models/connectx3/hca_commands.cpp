// The commands of a running card.
#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {
namespace {

// Linux asks the port's agent for its partition keys, and for the node's GUID.
Block answer_to(Block mad, const Options& options) {
  constexpr uint32_t kPartitionTable = 0x16;
  mad.set({3, 1}, 0x81);
  if (mad[{16, 2}] != kPartitionTable) return mad.put(64 + 14, options.mac);
  return mad.set({64, 2}, mad.has({20, 4}) ? 0 : wire::kDefaultPkey);
}

template <class Object>
Object& existing(std::map<uint32_t, Object>& objects, uint32_t number) {
  if (!objects.contains(number))
    throw Refusal(Status::bad_resource, "the card does not own number {}", number);
  return objects.at(number);
}

template <class Object>
void create(std::map<uint32_t, Object>& objects, Hca& hca, const Table& table, Command& command) {
  table.check(hca.memory, command.modifier);
  if (!objects.try_emplace(command.modifier, hca, command).second)
    throw Refusal(Status::bad_resource_state, "the card owns number {} already", command.modifier);
}

template <class Object, class Users, class Uses>
void destroy(std::map<uint32_t, Object>& objects, const Command& command, const Users& users, Uses uses) {
  existing(objects, command.modifier);
  if (std::ranges::any_of(users, [&](const auto& user) { return uses(user.second); }))
    throw Refusal(Status::resource_busy, "number {} is in use", command.modifier);
  if (command.variant == 0) command.answer(Block(64));
  objects.erase(command.modifier);
}

}  // namespace

void Hca::execute(Command& command) {
  using enum Opcode;
  using transport::Stat;
  switch (command.opcode) {
    case QUERY_HCA: return command.answer(parameters);
    case QUERY_ADAPTER: return command.answer(Block(256).put(0xf0, std::to_array("MODEL")));
    case QUERY_FUNC:
      return command.answer(
          Block(256).set({4, 2}, eq_table.reserved).set({6, 2}, kOwnEqs).set({0xb, 1}, kReservedUars));
    case MAD_IFC: return command.answer(answer_to(card.dma_read(command.in, 256), options));
    case SET_NODE: return;
    case SW2HW_MPT: return keys.add(command);
    case HW2SW_MPT: return keys.remove(command.modifier);
    case CONF_SPECIAL_QP:
      require(command.modifier % 8 == 0, "the special QPs are not aligned");
      special_qps = command.modifier;
      return;
    case CONFIG_DEV:
      require(options.pro, "only the Pro has it");
      if (command.variant == 1) return command.answer(Block(132).set({0x16, 2}, v2_port));
      if (command.read(132).has({0, 4, 3, 1})) v2_port = static_cast<uint16_t>(command.inbox[{0x16, 2}]);
      return;
    case MGID_HASH: command.out = hash_of(card.dma_read(command.in, 16).raw<wire::Address>(0)); return;
    case READ_MCG:
      group_table.check(memory, command.modifier);
      return command.answer(groups.contains(command.modifier) ? groups.at(command.modifier)
                                                              : Block(group_table.entry_size));
    case WRITE_MCG:
      group_table.check(memory, command.modifier);
      require(command.read(group_table.entry_size)[{5, 3}] <= group_table.entry_size / 4 - 8,
              "the group has too many QPs");
      groups[command.modifier] = command.inbox;
      command.subject = !command.inbox.has({5, 3})      ? "empty"
                        : command.inbox[{4, 1, 6}] == 1 ? "ethernet"
                                                        : "roce";
      command.inbox.bytes.resize(64);
      return;
    case QUERY_IF_STAT: {
      Block counter(256);
      for (size_t i = 0; i < traffic_.size(); ++i) counter.set({16 + 8 * i, 8}, traffic_[i]);
      return command.answer(counter);
    }
    case DIAG_RPRT:
      return command.answer(Block(0x200)
                                .set({0x68, 4}, stats[Stat::tx_rnr_naks])
                                .set({0x6c, 4}, stats[Stat::rx_rnr_naks])
                                .set({0x100, 4}, stats[Stat::tx_sequence_naks])
                                .set({0x104, 4}, stats[Stat::rx_sequence_naks]));
    default: return execute_on_port(command);
  }
}

void Hca::execute_on_port(Command& command) {
  using enum Opcode;
  const unsigned number = command.modifier & 0xff;
  switch (command.opcode) {
    case SET_PORT: return port(number).configure(command);
    case INIT_PORT:
      port(number).start();
      if (number == ports.size() && has_link)
        raise(Event::port_change, Block(32).set({3, 1}, 4).set({0xc, 1, 4}, number));
      return;
    case CLOSE_PORT: port(number).running = false; return;
    case SET_MCAST_FLTR: port(number).filters_multicast = false; return;
    case SET_VLAN_FLTR: port(number); return;
    case DUMP_ETH_STATS: return command.answer(Block(kPage));
    default: return execute_on_queue(command);
  }
}

void Hca::execute_on_queue(Command& command) {
  using enum Opcode;
  const uint32_t number = command.modifier;
  switch (command.opcode) {
    case SW2HW_EQ: check_control_entry(3, number); return create(eqs, *this, eq_table, command);
    case HW2SW_EQ:
      require(std::ranges::none_of(eq_of_event, [=](const auto& each) { return each.second == number; }),
              "events are mapped to it");
      return destroy(eqs, command, cqs, [=](const Cq& cq) { return cq.eq == number; });
    case MAP_EQ:
      existing(eqs, number & 0x3ff);
      command.inbox = Block(8).set({0, 8}, command.in);
      for (uint8_t type = 0; type < 64; ++type) {
        if ((command.in >> type & 1) == 0) continue;
        eq_of_event.erase(Event{type});
        if (number >> 31 == 0) eq_of_event[Event{type}] = number;
      }
      return;
    case SW2HW_CQ: check_control_entry(2, number); return create(cqs, *this, cq_table, command);
    case HW2SW_CQ:
      require(
          std::ranges::none_of(
              srqs, [=](const auto& each) { return each.second.domain != 0 && each.second.cq == number; }),
          "an SRQ uses it");
      return destroy(cqs, command, qps, [=](const Qp& user) { return user.uses_cq(number); });
    case MODIFY_CQ:
      existing(cqs, number);
      if (command.variant == 0) cqs.at(number).resize(command);
      return;
    case SW2HW_SRQ: check_control_entry(1, number); return create(srqs, *this, srq_table, command);
    case HW2SW_SRQ:
      for (auto& [unused, user] : qps)
        if (user.is_xrc() && user.srq == &existing(srqs, number)) user.forget_srq();
      return destroy(srqs, command, qps, [&](const Qp& user) { return user.srq == &srqs.at(number); });
    case QUERY_SRQ: return command.answer(existing(srqs, number).query());
    case ARM_SRQ: return existing(srqs, number).arm(static_cast<uint32_t>(command.in));
    default: return execute_on_qp(command);
  }
}

// The bits of a number above the table's size are the driver's to choose.
void Hca::execute_on_qp(Command& command) {
  using enum Opcode;
  const uint32_t number = command.modifier & 0xffffff;
  const uint64_t index = number % qp_table.entries;
  switch (command.opcode) {
    case RST2INIT_QP:
      for (const Table* table : {&qp_table, &aux_table, &alt_table, &fetch_table})
        table->check(memory, index);
      check_control_entry(0, index);
      for (const auto& [other, unused] : qps)
        require(other % qp_table.entries != index, "QP {:#x} has that context", other);
      qps.try_emplace(number, *this, command);
      return;
    case TO_RST_QP:
      require(command.variant == 2, "a reset with a mailbox is not modelled");
      qps.erase(number);
      due.erase(number);
      overran.erase(number);
      return;
    case QUERY_QP: return command.answer(qps.contains(number) ? qp(number).query() : Block(256));
    case INIT2INIT_QP:
    case INIT2RTR_QP:
    case RTR2RTS_QP:
    case RTS2RTS_QP:
    case RTS2SQD_QP:
    case SQD2SQD_QP:
    case SQD2RTS_QP:
    case SQERR2RTS_QP:
    case TO_ERR_QP: return qp(number).modify(command);
    default: throw Refusal(Status::bad_opcode, "the card does not know it");
  }
}

}  // namespace rdmapmd::model::connectx3
