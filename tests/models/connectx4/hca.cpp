// The commands of a running HCA, and its asynchronous events.
#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {

Hca::Hca(Function& owner, const Options& options, const Capabilities& chosen, const Settings& set,
         const bool& has_cable)
    : card(owner),
      caps(chosen),
      settings(set),
      random(Block(6).put(0, options.mac).wide({0, 6}) + options.profile.seed),
      pds(random, "PD", caps.log_max_pd),
      uars(random, "UAR", 24, {kFirstUar, 256U << caps.log_bar_mebibytes}),

      eqs(random, "EQ", caps.log_max_eq, {1, 256}),
      cqs(random, "CQ", caps.log_max_cq),
      srqs(random, "SRQ", caps.log_max_srq),
      qps(random, "QP", settings.log_max_qp, {.first = 3, .step = 3}),
      port(*this, options, has_cable) {}

void Hca::execute(Command& command) {
  blue_flames_.clear();
  if (!execute_on_resource(command) && !execute_on_queue(command) && !execute_on_qp(command) &&
      !port.execute(command) && !steering.execute(command))
    throw CommandError(Status::bad_opcode, "the model has no such command");
}

bool Hca::execute_on_resource(Command& command) {
  constexpr uint32_t kEndOfScatterList = 0x100;
  switch (command.opcode()) {
    case Opcode::ALLOC_PD: command.reply(pds.create()); break;
    case Opcode::DEALLOC_PD: pds.destroy(command.number()); break;
    case Opcode::ALLOC_UAR: command.reply(uars.create()); break;
    case Opcode::DEALLOC_UAR: uars.destroy(command.number()); break;
    case Opcode::ALLOC_XRCD: command.reply(xrcds.create()); break;
    case Opcode::DEALLOC_XRCD: xrcds.destroy(command.number()); break;
    case Opcode::ALLOC_TRANSPORT_DOMAIN: command.reply(transport_domains.create()); break;
    case Opcode::DEALLOC_TRANSPORT_DOMAIN: transport_domains.destroy(command.number()); break;
    case Opcode::ALLOC_Q_COUNTER: command.reply(counter_sets.create(mkeys)); break;
    case Opcode::DEALLOC_Q_COUNTER: counter_sets.destroy(command.number()); break;
    case Opcode::QUERY_Q_COUNTER: counter_sets[command.in[bits(0xf8, 8)]]->query(command); break;
    case Opcode::CREATE_MKEY: command.reply(mkeys.table.create(*this, command)); break;
    case Opcode::QUERY_MKEY: mkeys.table[command.number()]->query(command); break;
    case Opcode::DESTROY_MKEY: mkeys.table.destroy(command.number()); break;
    // The model has no reserved lkey, so resd_lkey reports the lkey that ends a scatter list.
    case Opcode::QUERY_SPECIAL_CONTEXTS: command.out.set(bits(0x60, 32), kEndOfScatterList); break;
    default: return false;
  }
  return true;
}

bool Hca::execute_on_queue(Command& command) {
  const Opcode opcode = command.opcode();
  switch (opcode) {
    case Opcode::CREATE_EQ:
      command.subject = command.in.has(bits(0x2c0, 64)) ? "async" : "completion";
      command.reply(eqs.create(*this, command.in));
      break;
    case Opcode::DESTROY_EQ: eqs.destroy(command.number()); break;
    case Opcode::CREATE_CQ: command.reply(cqs.create(*this, command.in)); break;
    case Opcode::MODIFY_CQ: cqs[command.number()]->modify(command); break;
    case Opcode::DESTROY_CQ: cqs.destroy(command.number()); break;
    case Opcode::CREATE_RMP:
    case Opcode::CREATE_XRC_SRQ: command.reply(srqs.create(*this, command)); break;
    case Opcode::MODIFY_RMP:
    case Opcode::ARM_XRC_SRQ: srq_of(command, opcode == Opcode::ARM_XRC_SRQ).arm(command); break;
    case Opcode::QUERY_RMP:
    case Opcode::QUERY_XRC_SRQ: srq_of(command, opcode == Opcode::QUERY_XRC_SRQ).query(command); break;
    case Opcode::DESTROY_RMP:
    case Opcode::DESTROY_XRC_SRQ:
      if (const Srq& srq = srq_of(command, opcode == Opcode::DESTROY_XRC_SRQ); srq.xrcd)
        connections.for_each([&](Qp& qp) { qp.forget(srq); });
      srqs.destroy(command.number());
      break;
    case Opcode::CREATE_RQ: command.reply(rqs.create(*this, command.in)); break;
    case Opcode::MODIFY_RQ: rqs[command.number()]->modify(command.in); break;
    case Opcode::DESTROY_RQ: rqs.destroy(command.number()); break;
    case Opcode::CREATE_TIS: command.reply(tises.create(*this, command.in)); break;
    case Opcode::DESTROY_TIS: tises.destroy(command.number()); break;
    case Opcode::CREATE_SQ: command.reply(sqs.create(*this, command.in)); break;
    case Opcode::MODIFY_SQ: sqs[command.number()]->modify(command.in); break;
    case Opcode::DESTROY_SQ: sqs.destroy(command.number()); break;
    default: return false;
  }
  return true;
}

Srq& Hca::srq_of(const Command& command, bool is_xrc) const {
  Srq& srq = *srqs[command.number()];
  require((srq.xrcd != nullptr) == is_xrc, "SRQ {:#x} is of the other kind", srq.number);
  return srq;
}

bool Hca::execute_on_qp(Command& command) {
  switch (command.opcode()) {
    case Opcode::CREATE_QP: {
      Qp& qp = *qps[qps.create(*this, command)];
      if (qp.kind == Qp::Kind::qp1) qp1 = &qp;
      command.reply(qp.number);
      break;
    }
    case Opcode::DESTROY_QP: {
      const Qp& qp = *qps[command.number()];
      require(qp.state() == Qp::State::reset, "QP {:#x} is not in the reset state", qp.number);
      if (qp1 == &qp) qp1 = nullptr;
      qps.destroy(command.number());
      break;
    }
    case Opcode::RST2INIT_QP:
    case Opcode::INIT2INIT_QP:
    case Opcode::INIT2RTR_QP:
    case Opcode::RTR2RTS_QP:
    case Opcode::RTS2RTS_QP:
    case Opcode::SQERR2RTS_QP:
    case Opcode::TO_ERR_QP:
    case Opcode::TO_RST_QP: qps[command.number()]->modify(command); break;
    case Opcode::QUERY_QP: qps[command.number()]->query(command); break;
    case Opcode::ATTACH_TO_MCG:
    case Opcode::DETACH_FROM_MCG: set_membership(command); break;
    default: return false;
  }
  return true;
}

void Hca::set_membership(const Command& command) {
  const Ref<Qp>& qp = qps[command.number()];
  const auto gid = command.in.raw<wire::Address>(0x10);
  require(qp->kind == Qp::Kind::ud && gid.is_multicast(), "the QP is not UD, or the GID is not multicast");
  std::set<Ref<Qp>>& members = multicast_groups_[gid];
  if (command.opcode() == Opcode::DETACH_FROM_MCG) {
    if (members.erase(qp) == 0) throw ExpectedFailure{Status::bad_parameter};
  } else {
    if (!members.contains(qp) && members.size() == caps.max_qp_mcg)
      throw ExpectedFailure{Status::limit_exceeded};
    members.insert(qp);
  }
}

void Hca::check_empty() const {
  const std::string left = pds.leftovers() + uars.leftovers() + xrcds.leftovers() +
                           transport_domains.leftovers() + mkeys.table.leftovers() +
                           counter_sets.leftovers() + eqs.leftovers() + cqs.leftovers() + srqs.leftovers() +
                           qps.leftovers() + sqs.leftovers() + rqs.leftovers() + tises.leftovers() +
                           steering.leftovers();
  if (!left.empty()) card.host.complain("TEARDOWN_HCA finds" + left);
}

Eq* Hca::eq_of(Event type) const {
  for (const auto& [number, eq] : eqs)
    if (eq->takes(type)) return eq.get();
  return nullptr;
}

void Hca::raise(Event type, const Block& entry) const {
  if (Eq* eq = eq_of(type)) eq->push(type, entry);
}

void Hca::break_srq(uint32_t number) {
  Srq& srq = *srqs[number];
  srq.is_broken = true;
  raise(Event::srq_fatal, number);
  for (const auto& [unused, qp] : qps)
    if (qp->receives_from(srq) && qp->state() != Qp::State::reset) qp->fail(Event::qp_fatal);
}

// With CQEs of version 1, Linux gives the user index 0xffffff to a queue whose user wants CQEs of version 0.
std::optional<uint32_t> Hca::user_index_of(uint32_t given) const {
  constexpr uint32_t kNone = 0xffffff;
  require(settings.cqe_version || given == 0, "a user index needs CQEs of version 1");
  return settings.cqe_version && given != kNone ? std::optional(given) : std::nullopt;
}

}  // namespace rdmapmd::model::connectx4
