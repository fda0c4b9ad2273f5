// The commands of a running card.
#include "models/mellanox/hca.h"
#include "models/mellanox/infiniband_port.h"

namespace rdmapmd::model::mellanox {
namespace {

template <class Object>
Object& existing(std::map<uint32_t, Object>& objects, uint32_t number) {
  if (!objects.contains(number))
    throw Refusal(Status::bad_resource, "the card does not own number {}", number);
  return objects.at(number);
}

template <class Object>
void create(std::map<uint32_t, Object>& objects, const Command& command, Object made) {
  if (!objects.try_emplace(command.modifier, std::move(made)).second)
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
  const unsigned port_number = command.modifier & 0xff;
  switch (command.opcode) {
    case QUERY_HCA: return command.answer(parameters);
    case QUERY_ADAPTER: return command.answer(Block(256).put(0xf0, std::to_array("MODEL")));
    case MAD_IFC:
      return command.answer(static_cast<InfinibandPort&>(port(port_number)).agent.answer(command));
    case SET_PORT: return port(port_number).configure(command);
    case INIT_PORT: return port(port_number).start();
    case CLOSE_PORT: return port(port_number).stop();
    case SW2HW_MPT: return keys.add(command);
    case HW2SW_MPT: return keys.remove(command.modifier);
    case MGID_HASH: command.out = hash_of(card.dma_read(command.in, 16).raw<wire::Address>(0)); return;
    case READ_MCG:
      group_table.check(memory, command.modifier);
      return command.answer(groups.contains(command.modifier) ? groups.at(command.modifier)
                                                              : Block(group_table.entry_size));
    case WRITE_MCG:
      group_table.check(memory, command.modifier);
      groups[command.modifier] = command.read(group_table.entry_size);
      command.subject = members_in(command.inbox).empty() ? "empty"
                        : command.inbox[{4, 1, 6}] == 1   ? "ethernet"
                                                          : "rdma";
      command.inbox.bytes.resize(64);
      return;
    default: return execute_on_queue(command);
  }
}

void Hca::execute_on_queue(Command& command) {
  using enum Opcode;
  const uint32_t number = command.modifier;
  switch (command.opcode) {
    case SW2HW_EQ: return create(eqs, command, make_eq(command));
    case HW2SW_EQ:
      require(std::ranges::none_of(eq_of_event, [=](const auto& each) { return each.second == number; }),
              "events are mapped to it");
      return destroy(eqs, command, cqs, [=](const Cq& cq) { return cq.terms.eq == number; });
    case MAP_EQ:
      existing(eqs, number & 0x3ff);
      command.inbox = Block(8).set({0, 8}, command.in);
      for (uint8_t type = 0; type < 64; ++type) {
        if ((command.in >> type & 1) == 0) continue;
        eq_of_event.erase(Event{type});
        if (number >> 31 == 0) eq_of_event[Event{type}] = number;
      }
      return;
    case SW2HW_CQ: return create(cqs, command, make_cq(command));
    case HW2SW_CQ:
      require(
          std::ranges::none_of(
              srqs, [=](const auto& each) { return each.second.domain != 0 && each.second.cq == number; }),
          "an SRQ uses it");
      return destroy(cqs, command, qps, [=](const auto& user) { return user->uses_cq(number); });
    case SW2HW_SRQ: return create(srqs, command, make_srq(command));
    case HW2SW_SRQ:
      for (auto& [unused, user] : qps)
        if (user->is_xrc() && user->srq == &existing(srqs, number)) user->forget_srq();
      return destroy(srqs, command, qps, [&](const auto& user) { return user->srq == &srqs.at(number); });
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
      qp_table.check(memory, index);
      for (const auto& [other, unused] : qps)
        require(other % qp_table.entries != index, "QP {:#x} has that context", other);
      qps.emplace(number, make_qp(command));
      return;
    case TO_RST_QP:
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

}  // namespace rdmapmd::model::mellanox
