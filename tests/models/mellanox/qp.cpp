// A QP's context and states.
#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {
namespace {

using namespace qpc;
using State = Qp::State;

struct Transition {
  Opcode opcode;
  State from, to;
  std::vector<Field> fields;  // that it takes without being told to
};

const Transition& transition_of(Opcode opcode) {
  static const std::vector<Transition> all{
      {Opcode::INIT2INIT_QP, State::init, State::init},
      {Opcode::INIT2RTR_QP,
       State::init,
       State::rtr,
       {kMtu, kLogMessage, kPeer, kLogFetchesIn, kRnrTimer, kReceivePsn}},
      {Opcode::RTR2RTS_QP, State::rtr, State::rts, {kLogFetchesOut, kRetries, kSendPsn}},
      {Opcode::RTS2RTS_QP, State::rts, State::rts},
      {Opcode::RTS2SQD_QP, State::rts, State::drained},
      {Opcode::SQD2SQD_QP, State::drained, State::drained},
      {Opcode::SQD2RTS_QP, State::drained, State::rts},
      {Opcode::SQERR2RTS_QP, State::send_error, State::rts}};
  return *std::ranges::find(all, opcode, &Transition::opcode);
}

}  // namespace

Block context_in(Command& command) {
  Block context;
  const auto bytes = command.read(8 + kSize).part(8, kSize);
  context.bytes.assign(bytes.begin(), bytes.end());
  require(context[kNumber] == (command.modifier & 0xffffff), "the context is of QP {:#x}", context[kNumber]);
  return context;
}

Qp::Qp(Hca& owner, Command& command, const Places& own_places, Block given, Kind own_kind,
       const Translation& pages)
    : hca(owner),
      places(own_places),
      number(command.modifier),
      context(std::move(given)),
      kind(own_kind),
      pages_(pages),
      sends_{0, 1U << context[kLogSends], size_t{16} << context[kLogSendStride]},
      receives_{0, 1U << context[kLogReceives], size_t{16} << context[kLogReceiveStride]} {
  hca.check_pd(pd());
  hca.check_uar(context[kUar]);
  require(hca.cqs.contains(context[kSendCq]) && hca.cqs.contains(context[kReceiveCq]), "a CQ does not exist");
  require(kind == Kind::xrc_target ||
              (sends_.stride >= 64 && sends_.stride <= 1024 && context[kLogSends] <= kLogQueueEntries),
          "the send queue has {} entries of {} bytes", sends_.entries, sends_.stride);
  if (is_xrc()) receives_ = {};
  if (context.has(kHasSrq)) {
    require(!is_xrc(), "an XRC QP has an SRQ");
    require(hca.srqs.contains(context[kSrq]), "there is no SRQ {}", context[kSrq]);
    srq = &hca.srqs.at(context[kSrq]);
    receives_ = {};
  }
  command.subject = subject();
  if (kind < Kind::ud) connection_ = std::make_unique<Connection>(*this, sends_.entries, sends_.stride);
}

std::string Qp::subject() const {
  constexpr std::array kNames{"rc", "uc", "xrc-send", "xrc-recv", "ud", "qp0", "qp1", "qp1-v2", "ethernet"};
  return std::string(kNames.at(static_cast<size_t>(kind))) + (context.has(kHasSrq) ? "+srq" : "");
}

void Qp::modify(Command& command) {
  const Block given = context_in(command);
  command.subject = subject();
  if (command.opcode == Opcode::TO_ERR_QP) return fail(std::nullopt);
  const Transition& transition = transition_of(command.opcode);
  // Traffic may have ended it since the driver looked.
  if (state == State::error || (state == State::send_error && transition.from == State::rts))
    throw Setback{Status::bad_qp_state};
  if (state != transition.from)
    throw Refusal(Status::bad_qp_state, "QP {:#x} is in state {}", number, static_cast<int>(state));
  require(given[kService] == context[kService], "the service has changed");
  adopt(given, command.inbox[{0, 4}], command.opcode);
  if (transition.to == State::rtr) check_path();
  state = transition.to;
  const bool tells_of_drain = command.modifier >> 31 != 0;
  if (connection_)
    connection_->modify(tells_of_drain);
  else if (tells_of_drain)
    hca.raise(Event::drained, number);
  if (rung_) hca.due.insert(number);
}

void Qp::adopt(const Block& given, uint32_t options, Opcode opcode) {
  const std::array<std::pair<unsigned, Field>, 11> optional{{{1, kRead},
                                                             {2, kAtomic},
                                                             {3, kWrite},
                                                             {4, places.pkey_index},
                                                             {5, kQkey},
                                                             {6, kRnrTimer},
                                                             {8, kLogFetchesOut},
                                                             {9, kLogFetchesIn},
                                                             {12, kRetries},
                                                             {places.rnr_retries_option, places.rnr_retries},
                                                             {14, places.timeout}}};
  if (opcode == Opcode::INIT2RTR_QP) {
    const uint32_t pkey_index = context[places.pkey_index];
    std::ranges::copy(given.part(places.path_at, places.path_size), &context.bytes[places.path_at]);
    context.set(places.pkey_index, pkey_index);
  }
  if (opcode == Opcode::RTR2RTS_QP)
    for (const Field& field : {places.timeout, places.rnr_retries}) context.set(field, given[field]);
  for (const Field& field : transition_of(opcode).fields) context.set(field, given[field]);
  for (const auto& [bit, field] : optional)
    if ((options >> bit & 1) != 0) context.set(field, given[field]);
}

void Qp::check_path() {
  const Port& own = hca.port(port());
  if (kind == Kind::qp0 || kind == Kind::qp1)
    require(port() == (number & 1) + 1, "this special QP is of the other port");
  require(kind != Kind::qp0 || own.is_infiniband(), "only InfiniBand has a QP 0");
  require(context[places.pkey_index] < 1U << kLogPkeys, "there is no P_Key {}", context[places.pkey_index]);
  if (!connection_) return;
  require(context[kMtu] >= IBV_MTU_256 && context[kMtu] <= IBV_MTU_4096, "the MTU code is {}", context[kMtu]);
  require(context[kLogMessage] <= places.log_message, "messages cannot be so long");
  require(!own.is_infiniband() || path().lid != 0, "the path has no LID");
}

Block Qp::query() const {
  Block now = context;
  now.set(kState, static_cast<uint8_t>(state));
  if (connection_) connection_->report(now);
  now.bytes.insert(now.bytes.begin(), 8, 0);
  return now;
}

void Qp::fail(std::optional<Event> cause) {
  if (state == State::error) return;
  if (cause) hca.raise(*cause, number);
  state = State::error;
  if (connection_) connection_->fail();
  enter_error();
}

void Qp::enter_error() {
  state = State::error;
  hca.due.insert(number);
  if (context.has(kHasSrq)) hca.raise(Event::last_wqe, number);
}

void Qp::forget_srq() {
  connection_->forget(*srq);
  srq = nullptr;
}

}  // namespace rdmapmd::model::mellanox
