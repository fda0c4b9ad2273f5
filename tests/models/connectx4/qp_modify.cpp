// A QP's state machine. Linux's __mlx5_ib_modify_qp shows the rules.
#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {
namespace {

// The bits of the optional parameter mask that the model knows (MLX5_QP_OPTPAR_* in Linux).
enum Optional : uint32_t {
  kOptRead = 1 << 1,
  kOptAtomic = 1 << 2,
  kOptWrite = 1 << 3,
  kOptPkey = 1 << 4,
  kOptQkey = 1 << 5,
  kOptRnrTimer = 1 << 6,
  kOptMigration = 1 << 10,
  kOptPort = 1 << 16,
  kOptAccess = kOptRead | kOptAtomic | kOptWrite,
};

struct Transition {
  Opcode opcode;
  Qp::State from, to;
  std::vector<Field> fields;        // taken whatever the mask says
  uint32_t for_rc, for_uc, for_ud;  // the optional parameters (opt_mask in Linux)
};

const Transition& transition_of(Opcode opcode) {
  using namespace qpc;
  using enum Qp::State;
  constexpr uint32_t kInInit = kOptPkey | kOptPort;
  static const std::vector<Transition> all{
      {Opcode::RST2INIT_QP,
       reset,
       init,
       {kPkeyIndex, kPort, kQkey, kRead, kWrite, kAtomic, kAtomicMode, kCounterSet}},
      {Opcode::INIT2INIT_QP, init, init, {}, kOptAccess | kInInit, kOptWrite | kInInit, kOptQkey | kInInit},
      {Opcode::INIT2RTR_QP,
       init,
       rtr,
       {kMtu, kLogMsgMax, kRemoteQpn, kLogRraMax, kMinRnrTimer, kReceivePsn},
       kOptAccess | kOptPkey,
       kOptWrite | kOptPkey,
       kOptQkey | kOptPkey},
      {Opcode::RTR2RTS_QP,
       rtr,
       rts,
       {kLogSraMax, kRetryCount, kRnrRetry, kAckTimeout, kSendPsn},
       kOptAccess | kOptRnrTimer | kOptMigration,
       kOptWrite | kOptMigration,
       kOptQkey},
      {Opcode::RTS2RTS_QP,
       rts,
       rts,
       {},
       kOptAccess | kOptRnrTimer | kOptMigration,
       kOptWrite | kOptMigration,
       kOptQkey},
      {Opcode::SQERR2RTS_QP, sqe, rts, {}, kOptAccess | kOptRnrTimer, kOptWrite, kOptQkey}};
  return *std::ranges::find(all, opcode, &Transition::opcode);
}

}  // namespace

void Qp::modify(Command& command) {
  command.subject = subject();
  if (command.opcode() == Opcode::TO_RST_QP) return reset();
  if (command.opcode() == Opcode::TO_ERR_QP) return fail(std::nullopt);
  const Transition& transition = transition_of(command.opcode());
  const Input given = command.in.at(qpc::kInCommand);
  const uint32_t optional = command.in[bits(0x80, 32)];
  command.in.require_size(Hca::kPageList);
  // Traffic may have moved the QP to an error state since the driver last saw it.
  if (state_ == State::error || (state_ == State::sqe && transition.from == State::rts))
    throw ExpectedFailure{Status::bad_qp_state};
  if (state_ != transition.from)
    throw CommandError(Status::bad_qp_state, "QP {:#x} is in state {}", number, static_cast<int>(state_));
  const uint32_t allowed = kind == Kind::uc   ? transition.for_uc
                           : is_connected()   ? transition.for_rc
                           : kind == Kind::ud ? transition.for_ud
                                              : 0;
  require((optional & ~allowed) == 0, "this transition has no optional parameters {:#x}",
          optional & ~allowed);
  check_modify(given);
  take_fields(given, command.opcode(), optional);
  if (transition.from == State::reset) start();
  if (transition.to == State::rtr) take_path(given);
  state_ = transition.to;
  if (transport_) update_transport();
}

// Linux repeats some of CREATE_QP's fields, and fills in each attribute that it has, also where the card
// ignores it.
void Qp::check_modify(const Input& given) const {
  using namespace qpc;
  require(given[kServiceType] == context_[kServiceType], "the service type has changed");
  require(given[kPathMigration] == kMigrated, "path migration is armed without an alternate path");
  for (const Field& field : {kPd, kSendCq, kReceiveCq, kRecord})
    require(!given.has(field) || given.wide(field) == context_.wide(field) || kind == Kind::umr,
            "a PD, CQ or doorbell record has changed");
  require(std::max(given[kLogSraMax], given[kLogRraMax]) <= hca_.caps.log_max_ra,
          "the card cannot have so many reads outstanding");
  given.accept({kMtu, kLogMsgMax, kReservedLkey, kPkeyIndex, kPort, kLogAckFrequency, kRead, kWrite, kAtomic,
                kAtomicMode, kMinRnrTimer, kQkey, kAckTimeout, kRetryCount, kRnrRetry});
}

void Qp::take_fields(const Input& given, Opcode opcode, uint32_t optional) {
  using namespace qpc;
  constexpr uint32_t kAtomicsOf8Bytes = 3;
  constexpr std::array<std::pair<Optional, Field>, 8> kSelected{{{kOptRead, kRead},
                                                                 {kOptAtomic, kAtomic},
                                                                 {kOptAtomic, kAtomicMode},
                                                                 {kOptWrite, kWrite},
                                                                 {kOptPkey, kPkeyIndex},
                                                                 {kOptQkey, kQkey},
                                                                 {kOptRnrTimer, kMinRnrTimer},
                                                                 {kOptPort, kPort}}};
  for (const Field& field : transition_of(opcode).fields) context_.set(field, given[field]);
  for (const auto& [bit, field] : kSelected)
    if ((optional & bit) != 0) context_.set(field, given[field]);
  require(context_[kPort] == 1, "there is no port {}", context_[kPort]);
  require(context_[kPkeyIndex] == 0, "RoCE has only one P_Key");
  require(!context_.has(kAtomic) || (context_.has(kAtomicMode) && context_[kAtomicMode] <= kAtomicsOf8Bytes),
          "remote atomics are allowed with atomic_mode {}", context_[kAtomicMode]);
}

// The transport has only some of a long queue's WQEs at a time, which keeps ten thousand QPs small.
void Qp::start() {
  constexpr uint32_t kMostInTransport = 256;
  if (rq_) rq_->require_unused();
  if (sq_) sq_->require_unused();
  counters_ = hca_.counter_set(context_[qpc::kCounterSet]);
  if (!is_connected()) return;
  transport_entries_ = sq_ ? std::min(sq_->entries(), kMostInTransport) : 1;
  transport_ = std::make_unique<mellanox::TransportQp>(
      counters_->scheduler, counters_->stats,
      mellanox::TransportQp::Options{
          .number = number,
          .pd = pd(),
          .receive_pd = srq_ != nullptr ? srq_->pd->number : pd(),
          .service = is_xrc()           ? wire::Service::xrc
                     : kind == Kind::rc ? wire::Service::rc
                                        : wire::Service::uc,
          .entries = transport_entries_,
          .max_sge = std::min<uint32_t>(hca_.caps.max_wqe_sz_sq / 16 - 1, sq_ ? 4 * sq_->entries() : 1),
          .domain = kind == Kind::xrc_target ? static_cast<XrcDomain*>(this) : nullptr});
  hca_.connections.push_back(*this);
}

void Qp::take_path(const Input& given) {
  using namespace qpc;
  require(context_[kMtu] >= IBV_MTU_256 && context_[kMtu] <= IBV_MTU_4096, "the MTU code is {}",
          context_[kMtu]);
  require(context_.has(kLogMsgMax) && context_[kLogMsgMax] <= (is_connected() ? kLogMaxMessage : 12),
          "the longest message is 2^{} bytes", context_[kLogMsgMax]);
  if (!is_connected()) return;
  for (const Field& field :
       {kGidIndex, kStaticRate, kHopLimit, kTrafficClass, kFlowLabel, kDscp, kUdpSourcePort, kPriority})
    context_.set(field, given[field]);
  context_.put(kRemoteGid, given.raw<wire::Address>(kRemoteGid))
      .put(kRemoteMac, given.raw<wire::Mac>(kRemoteMac));
  require(given[kPort] == 1, "the path has port {}", given[kPort]);
  path_ = {.destination = context_.raw<wire::Address>(kRemoteGid),
           .gid_index = context_[kGidIndex],
           .options = {static_cast<uint16_t>(context_[kUdpSourcePort]),
                       static_cast<uint8_t>(context_[kTrafficClass]),
                       static_cast<uint8_t>(context_[kHopLimit]), context_[kFlowLabel]},
           .sl = context_[kPriority],
           .next_hop = context_.raw<wire::Mac>(kRemoteMac)};
  hca_.port.finish_path(path_);
  require(path_.roce_version == 1 || context_[kDscp] == context_[kTrafficClass] >> 2,
          "the DSCP is not that of the traffic class");
}

void Qp::update_transport() {
  using namespace qpc;
  constexpr std::array kStates{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
  const auto byte = [&](Field field) { return static_cast<uint8_t>(context_[field]); };
  const auto access_flag = [&](Field bit, unsigned flag) { return context_.has(bit) ? flag : 0U; };
  (*transport_)
      ->modify({.qp_state = kStates.at(static_cast<size_t>(state_)),
                .path_mtu = static_cast<ibv_mtu>(context_[kMtu]),
                .rq_psn = context_[kReceivePsn],
                .sq_psn = context_[kSendPsn],
                .dest_qp_num = context_[kRemoteQpn],
                .qp_access_flags = access_flag(kRead, IBV_ACCESS_REMOTE_READ) |
                                   access_flag(kWrite, IBV_ACCESS_REMOTE_WRITE) |
                                   access_flag(kAtomic, IBV_ACCESS_REMOTE_ATOMIC),
                .max_rd_atomic = static_cast<uint8_t>(1 << context_[kLogSraMax]),
                .max_dest_rd_atomic = static_cast<uint8_t>(1 << context_[kLogRraMax]),
                .min_rnr_timer = byte(kMinRnrTimer),
                .timeout = byte(kAckTimeout),
                .retry_cnt = byte(kRetryCount),
                .rnr_retry = byte(kRnrRetry)});
  if (state_ == State::rtr) (*transport_)->set_route(&path_);
}

void Qp::query(Command& command) const {
  Block now = context_;
  now.set(qpc::kState, static_cast<uint8_t>(state_));
  if (transport_ && state_ >= State::rtr) now.set(qpc::kReceivePsn, (*transport_)->receive_psn().value());
  if (transport_ && state_ >= State::rts) now.set(qpc::kSendPsn, (*transport_)->send_psn().value());
  command.reply(qpc::kInCommand, now);
}

// No WQE gets a CQE, not even the one that the QP holds of an SRQ.
void Qp::reset() {
  unlink();
  transport_.reset();
  counters_.reset();
  if (sq_) sq_->clear();
  if (rq_) rq_->clear();
  if (kind == Kind::xrc_target) srq_ = nullptr;
  follows_umr_ = false;
  state_ = State::reset;
}

void Qp::fail(std::optional<Event> cause) {
  if (state_ == State::error) return;
  if (cause) hca_.raise(*cause, number);

  if (!counters_) counters_ = hca_.counter_set(0);
  if (!transport_) return enter_error();
  (*transport_)->modify({.qp_state = IBV_QPS_ERR});
  write_completions();
}

void Qp::enter_error() {
  state_ = State::error;
  hca_.pending_qps.insert(number);
  if (srq_ != nullptr && !is_xrc()) hca_.raise(Event::last_wqe, number);
}

}  // namespace rdmapmd::model::connectx4
