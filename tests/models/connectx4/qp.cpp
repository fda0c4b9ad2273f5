// The creation of a QP. Linux's create_user_qp and create_xrc_tgt_qp show the rules.
#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {
namespace {

enum RqType : uint8_t { kOwnRq, kSharedRq, kNoRq = 3 };

Qp::Kind kind_of(const Input& context) {
  switch (context[qpc::kServiceType]) {
    case 0: return Qp::Kind::rc;
    case 1: return Qp::Kind::uc;
    case 2: return Qp::Kind::ud;
    case 3: return context.has(qpc::kNoSq) ? Qp::Kind::xrc_target : Qp::Kind::xrc_initiator;
    case 8: return Qp::Kind::qp1;
    case 0xc: return Qp::Kind::umr;
    default: throw Violation("there is no service type {:#x}", context[qpc::kServiceType]);
  }
}

}  // namespace

// A QP that uses no SRQ or no XRC domain may leave that field 0, or name a dummy object as Linux does.
Qp::Qp(uint32_t own_number, Hca& hca, Command& command)
    : number(own_number), kind(kind_of(command.in.at(qpc::kInCommand))), hca_(hca) {
  using namespace qpc;
  const Input given = command.in.at(kInCommand);
  command.in.require_size(Hca::kPageList);
  for (const Field& field : {kServiceType,
                             kPathMigration,
                             kEndPadding,
                             kBlockLoopback,
                             kLatencySensitive,
                             kPd,
                             kLogRqSize,
                             kLogRqStride,
                             kNoSq,
                             kLogSqSize,
                             kTimestampFormat,
                             kReservedLkey,
                             kUar,
                             kUserIndex,
                             kLogPageSize,
                             kFastRegistration,
                             kSendCq,
                             kPageOffset,
                             kXrcd,
                             kReceiveCq,
                             kRecord,
                             kRqType,
                             kSrq})
    context_.set(field, given.wide(field));
  require(hca.port.has_roce(), "the function has no RoCE");
  require(context_[kPathMigration] == kMigrated, "path migration is armed without an alternate path");
  require(context_[kTimestampFormat] == (hca.caps.qp_ts_format ? 1 : 0), "the card has no ts_format {}",
          context_[kTimestampFormat]);
  if (kind != Kind::umr) pd_ = hca.pds[pd()];
  send_cq_ = hca.cqs[context_[kSendCq]];
  receive_cq_ = hca.cqs[context_[kReceiveCq]];
  xrcd_ = is_xrc() ? hca.xrcds[context_[kXrcd]] : hca.xrcds.unless_zero(context_[kXrcd]);
  user_index_ = hca.user_index_of(context_[kUserIndex]);
  const uint32_t rq_type = context_[kRqType];
  require(rq_type == kSharedRq || (!is_xrc() && (rq_type == kOwnRq || rq_type == kNoRq)),
          "this QP cannot have rq_type {}", rq_type);
  named_srq_ = rq_type == kSharedRq ? hca.srqs[context_[kSrq]] : hca.srqs.unless_zero(context_[kSrq]);
  require(!named_srq_ || is_xrc() == (named_srq_->xrcd != nullptr),
          "an XRC QP must name an XRC SRQ, and any other an RMP");
  if (rq_type == kSharedRq && !is_xrc()) srq_ = named_srq_.get();
  require(kind != Kind::qp1 || hca.qp1 == nullptr, "there is a QP1 already");
  command.subject = subject();
  make_queues(command.in);
}

// The receive queue comes first in the buffer. The doorbell record has its counter first too.
void Qp::make_queues(const Input& in) {
  using namespace qpc;
  const uint32_t receive_entries = context_[kRqType] == kOwnRq ? 1U << context_[kLogRqSize] : 0;
  const uint32_t send_entries = context_.has(kNoSq) ? 0 : 1U << context_[kLogSqSize];
  const size_t stride = size_t{16} << context_[kLogRqStride], receive_bytes = receive_entries * stride;
  const uint64_t record = context_.wide(kRecord);
  require(receive_entries != 0 || !(context_.has(kLogRqSize) || context_.has(kLogRqStride)),
          "a QP without a receive queue gives its size");
  require(record % 8 == 0, "the doorbell record is not aligned");
  buffer_.emplace(hca_.memory,
                  PageList::of_queue(in.at(Hca::kPageList), context_[kLogPageSize], context_[kPageOffset]),
                  receive_bytes + send_entries * SendQueue::kBasicBlock, false);
  if (receive_entries != 0) rq_.emplace(hca_, *buffer_, receive_entries, stride, record);
  if (send_entries != 0)
    sq_.emplace(hca_, *buffer_,
                SendQueue::Attributes{number, receive_bytes, send_entries, record + 4,
                                      hca_.uars[context_[kUar]], send_cq_, user_index_, subject()});
}

std::string Qp::subject() const {
  constexpr std::array kNames{"rc", "uc", "xrc-send", "xrc-recv", "ud", "qp1", "umr"};
  return std::string(kNames.at(static_cast<size_t>(kind))) + (srq_ != nullptr && !is_xrc() ? "+srq" : "");
}

}  // namespace rdmapmd::model::connectx4
