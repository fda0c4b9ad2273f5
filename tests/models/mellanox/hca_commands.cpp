// The commands that are valid between INIT_HCA and CLOSE_HCA.
#include "models/mellanox/hca.h"
#include "models/mellanox/infiniband_port.h"
#include "models/mellanox/layout.h"

namespace rdmapmd::model::mellanox {
namespace {

template <class Object>
Object& existing(std::map<uint32_t, Object>& objects, uint32_t number) {
  if (!objects.contains(number))
    throw CommandError(Status::bad_resource, "the card does not own number {}", number);
  return objects.at(number);
}

template <class Object>
void create(std::map<uint32_t, Object>& objects, const Command& command, Object made) {
  if (!objects.try_emplace(command.in_modifier, std::move(made)).second)
    throw CommandError(Status::bad_resource_state, "the card owns number {} already", command.in_modifier);
}

template <class Object, class Users, class Uses>
void destroy(std::map<uint32_t, Object>& objects, const Command& command, const Users& users, Uses uses) {
  existing(objects, command.in_modifier);
  if (std::ranges::any_of(users, [&](const auto& user) { return uses(user.second); }))
    throw CommandError(Status::resource_busy, "number {} is in use", command.in_modifier);
  if (command.op_modifier == 0) command.write_outbox(Block(64));
  objects.erase(command.in_modifier);
}

}  // namespace

void Hca::execute(Command& command) {
  using enum Opcode;
  const unsigned port_number = command.in_modifier & 0xff;
  switch (command.opcode) {
    case QUERY_HCA: return command.write_outbox(init_params);
    case QUERY_ADAPTER: return command.write_outbox(Block(256).put(0xf0, std::to_array("MODEL")));
    case MAD_IFC:
      return command.write_outbox(static_cast<InfinibandPort&>(port(port_number)).agent.process_mad(command));
    case SET_PORT: return port(port_number).configure(command);
    case INIT_PORT:
      // An SM may send SMPs as soon as the link is up, so QP0 must be able to receive by then.
      require(!port(port_number).is_infiniband() ||
                  qp(special_qps[0].value_or(0) + port_number - 1).state >= Qp::State::rtr,
              "QP0 cannot receive yet");
      return port(port_number).start();
    case CLOSE_PORT: return port(port_number).stop();
    case SW2HW_MPT: return mpt.add(command);
    case HW2SW_MPT: return mpt.remove(command.in_modifier);
    case MGID_HASH:
      command.out_param = hash_of(card.dma_read(command.in_param, 16).raw<wire::Address>(0));
      return;
    case READ_MCG:
      mgm_table.check(icm, command.in_modifier);
      return command.write_outbox(mgm_entries.contains(command.in_modifier)
                                      ? mgm_entries.at(command.in_modifier)
                                      : Block(mgm_table.entry_size));
    case WRITE_MCG: return write_mcg(command);
    default: return execute_on_queue(command);
  }
}

void Hca::write_mcg(Command& command) {
  mgm_table.check(icm, command.in_modifier);
  const Block& entry = command.read_inbox(mgm_table.entry_size);
  const uint32_t next = entry[mgm::kNextIndex];
  require(next == 0 || (next >= mgm_buckets && mgm_entries.contains(next)),
          "the chain leads to entry {}, which is a hash bucket or is not written yet", next);
  mgm_entries[command.in_modifier] = entry;
  command.subject = qpns_of(entry).empty() ? "empty" : entry[mgm::kProtocol] == 1 ? "ethernet" : "rdma";
  command.inbox.bytes.resize(64);
}

void Hca::execute_on_queue(Command& command) {
  using enum Opcode;
  const uint32_t number = command.in_modifier;
  switch (command.opcode) {
    case SW2HW_EQ: return create(eqs, command, make_eq(command));
    case HW2SW_EQ:
      require(std::ranges::none_of(eq_of_event, [=](const auto& each) { return each.second == number; }),
              "events are mapped to it");
      return destroy(eqs, command, cqs, [=](const Cq& cq) { return cq.attributes.eq == number; });
    case MAP_EQ:
      existing(eqs, number & 0x3ff);
      command.inbox = Block(8).set({0, 8}, command.in_param);
      for (uint8_t type = 0; type < 64; ++type) {
        if ((command.in_param >> type & 1) == 0) continue;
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
    case QUERY_SRQ: return command.write_outbox(existing(srqs, number).query());
    case ARM_SRQ: return existing(srqs, number).arm(static_cast<uint32_t>(command.in_param));
    default: return execute_on_qp(command);
  }
}

// Only the low bits of a QPN index the QPC table. The driver may choose the bits above them.
void Hca::execute_on_qp(Command& command) {
  using enum Opcode;
  const uint32_t number = command.in_modifier & 0xffffff;
  const uint64_t index = number % qp_table.entries;
  switch (command.opcode) {
    case RST2INIT_QP:
      qp_table.check(icm, index);
      for (const auto& [other, unused] : qps)
        require(other % qp_table.entries != index, "QP {:#x} uses that QPC", other);
      qps.emplace(number, make_qp(command));
      return;
    case TO_RST_QP:
      qps.erase(number);
      pending_qps.erase(number);
      overrun_qps.erase(number);
      return;
    case QUERY_QP: return command.write_outbox(qps.contains(number) ? qp(number).query() : Block(256));
    case INIT2INIT_QP:
    case INIT2RTR_QP:
    case RTR2RTS_QP:
    case RTS2RTS_QP:
    case RTS2SQD_QP:
    case SQD2SQD_QP:
    case SQD2RTS_QP:
    case SQERR2RTS_QP:
    case TO_ERR_QP: return qp(number).modify(command);
    default: throw CommandError(Status::bad_opcode, "the opcode is unknown");
  }
}

}  // namespace rdmapmd::model::mellanox
