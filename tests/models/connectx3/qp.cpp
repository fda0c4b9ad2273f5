// A QP's context and states.
#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {
namespace {

using namespace qpc;
using State = Qp::State;
using Kind = Qp::Kind;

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
       {kMtu, qpc::kLogMessage, kRoceMode, kPeer, kLogFetchesIn, kRnrTimer, kReceivePsn}},
      {Opcode::RTR2RTS_QP,
       State::rtr,
       State::rts,
       {kAckTimeout, kLogFetchesOut, kRetries, kRnrRetries, kSendPsn, kEntropy}},
      {Opcode::RTS2RTS_QP, State::rts, State::rts},
      {Opcode::RTS2SQD_QP, State::rts, State::drained},
      {Opcode::SQD2SQD_QP, State::drained, State::drained},
      {Opcode::SQD2RTS_QP, State::drained, State::rts},
      {Opcode::SQERR2RTS_QP, State::send_error, State::rts}};
  return *std::ranges::find(all, opcode, &Transition::opcode);
}

Block context_in(Command& command) {
  Block context;
  const auto bytes = command.read(8 + kSize).part(8, kSize);
  context.bytes.assign(bytes.begin(), bytes.end());
  require(context[kNumber] == (command.modifier & 0xffffff), "the context is of QP {:#x}", context[kNumber]);
  return context;
}

Kind kind_in(const Block& context, const Hca& hca) {
  constexpr uint32_t kNoMtu = 7;
  const uint32_t service = context[kService];
  const uint32_t special = context[kNumber] - hca.special_qps.value_or(0);
  require(hca.special_qps.has_value(), "CONF_SPECIAL_QP has not been given");
  if (special < 8) {
    require(service == 7 && special / 2 == 1, "of the special QPs, Ethernet has only QP 1");
    return Kind::qp1;
  }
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

}  // namespace

// The queue with the wider entries comes first, and else the send queue.
Qp::Qp(Hca& owner, Command& command)
    : hca(owner),
      number(command.modifier),
      context(context_in(command)),
      kind(kind_in(context, hca)),
      pages_(hca.translation_at(context, kMttAt)),
      sends_{0, 1U << context[kLogSends], size_t{16} << context[kLogSendStride]},
      receives_{0, 1U << context[kLogReceives], size_t{16} << context[kLogReceiveStride]} {
  hca.check_pd(context[kPd]);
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
  if (receives_.stride > sends_.stride)
    sends_.offset = receives_.entries * receives_.stride;
  else
    receives_.offset = sends_.entries * sends_.stride;
  command.subject = subject();
  // Linux gives an Ethernet queue less memory than its other half would need.
  if (kind != Kind::ethernet)
    pages_.check(sends_.entries * sends_.stride + receives_.entries * receives_.stride, false);
  if (kind < Kind::ud) connection_ = std::make_unique<Connection>(*this, sends_.entries, sends_.stride);
}

std::string Qp::subject() const {
  constexpr std::array kNames{"rc", "uc", "xrc-send", "xrc-recv", "ud", "qp1", "qp1-v2", "ethernet"};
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
  constexpr std::array<std::pair<unsigned, Field>, 10> kOptional{{{1, kRead},
                                                                  {2, kAtomic},
                                                                  {3, kWrite},
                                                                  {5, kQkey},
                                                                  {6, kRnrTimer},
                                                                  {8, kLogFetchesOut},
                                                                  {9, kLogFetchesIn},
                                                                  {12, kRetries},
                                                                  {13, kRnrRetries},
                                                                  {14, kAckTimeout}}};
  if (opcode == Opcode::INIT2RTR_QP)
    std::ranges::copy(given.part(kPathAt, kPathSize), &context.bytes[kPathAt]);
  for (const Field& field : transition_of(opcode).fields) context.set(field, given[field]);
  for (const auto& [bit, field] : kOptional)
    if ((options >> bit & 1) != 0) context.set(field, given[field]);
}

void Qp::check_path() {
  const Port& own = hca.port(port());
  require(context[kCounter] < kCounters || context[kCounter] == 0xff, "there is no counter {}",
          context[kCounter]);
  if (kind == Kind::qp1) require(port() == (number & 1) + 1, "this QP 1 is of the other port");
  if (kind == Kind::qp1 || kind == Kind::qp1_v2)
    return require(context[kRoceMode] == (kind == Kind::qp1 ? 0U : 2U), "the RoCE mode is {}",
                   context[kRoceMode]);
  require(context[kLinkType] == 1, "the link type is not Ethernet");
  if (!connection_) return;
  require(context.has(kGlobal), "the path has no GRH");
  require(context[kMtu] >= IBV_MTU_256 && context[kMtu] <= IBV_MTU_4096, "the MTU code is {}", context[kMtu]);
  require(context[qpc::kLogMessage] <= connectx3::kLogMessage, "messages cannot be so long");
  require(context[kLogFetchesIn] <= hca.log_fetches, "there is no context memory for so many reads");
  require((context[kRoceMode] == 2) == (own.version_of(context[kGidIndex]) == 2),
          "the RoCE mode is not the GID's");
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

}  // namespace rdmapmd::model::connectx3
