#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {
namespace {

// The input of the commands for an RMP, which have its context at 0x20.
namespace rmp {
constexpr Field kCurrentState = bits(0x40, 4), kModifyMask = bits(0x80, 64), kState = bits(0x108, 4);
enum State : uint8_t { kReady = 1, kError = 3 };
}  // namespace rmp

// The input of those for an XRC SRQ, which have its context at 0x10.
namespace xrc_srq {
constexpr Field kState = bits(0x80, 4), kLogSize = bits(0x84, 4), kLogStride = bits(0xa5, 3),
                kXrcd = bits(0xa8, 24), kPageOffset = bits(0xc0, 6), kCq = bits(0xc8, 24),
                kLogPageSize = bits(0x102, 6), kUserIndex = bits(0x108, 24), kPd = bits(0x148, 24),
                kLimit = bits(0x160, 16), kRecord = bits(0x1c0, 64), kArmLimit = bits(0x70, 16);
}  // namespace xrc_srq

}  // namespace

PageList wq::pages_of(const Input& in) {
  const Input context = in.at(kInCommand);
  return PageList::of_queue(in.at(Hca::kPageList), context[kLogPageSize], context[kPageOffset]);
}

std::optional<ibv_wc> ReceiveQueue::scatter(Hca& hca, uint32_t pd, const Bytes& bytes) {
  const auto wqe = peek();
  if (!wqe) return std::nullopt;
  take();
  ibv_wc wc{.wr_id = wqe->index, .opcode = IBV_WC_RECV, .byte_len = static_cast<uint32_t>(bytes.size())};
  uint64_t room = 0;
  for (const ibv_sge& sge : wqe->list) room += sge.length;
  if (room < bytes.size()) wc.status = IBV_WC_LOC_LEN_ERR;
  for (uint32_t done = 0; done < wc.byte_len && wc.status == IBV_WC_SUCCESS; done += kPage)
    if (!hca.mkeys.scatter(pd, wqe->list.data(), done, &bytes[done],
                           std::min<uint32_t>(kPage, wc.byte_len - done)))
      wc.status = IBV_WC_LOC_PROT_ERR;
  hca.mkeys.bounce_buffers.flush();
  return wc;
}

ReceiveRing::ReceiveRing(Hca& hca, const Buffer& buffer, uint32_t entries, size_t stride, uint64_t record)
    : buffer_(buffer),
      entries_(entries),
      stride_(stride),
      posted_(hca.memory, record),
      watch_(buffer.watch(0, entries * stride)) {
  require(entries <= 1U << hca.caps.log_max_qp_sz && stride >= 16 && stride <= hca.caps.max_wqe_sz_rq,
          "the receive queue has {} entries of {} bytes", entries, stride);
  require_unused();
}

std::optional<ReceiveWqe> ReceiveRing::peek() const {
  const auto waiting = static_cast<uint16_t>(posted_.read() - taken_);
  if (waiting > entries_) throw Violation("a receive queue of {} WQEs has {} posted", entries_, waiting);
  if (waiting == 0) return std::nullopt;
  const uint64_t offset = taken_ % entries_ * stride_;
  buffer_.card.require_ordered(buffer_.extent(offset, stride_), posted_.extent(), "a receive WQE");
  return ReceiveWqe{taken_, ReceiveWqe::parse_sges(buffer_.read(offset, stride_), 0)};
}

Srq::Srq(uint32_t own_number, Hca& hca, const Command& command)
    : number(own_number), hca_(hca), created_(command.in.whole()) {
  const Input &in = command.in, context = in.at(wq::kInCommand);
  const bool is_xrc = command.opcode() == Opcode::CREATE_XRC_SRQ;
  pd = hca.pds[is_xrc ? in[xrc_srq::kPd] : context[wq::kPd]];
  entries_ = 1U << (is_xrc ? in[xrc_srq::kLogSize] : context[wq::kLogSize]);
  limit_ = is_xrc ? in[xrc_srq::kLimit] : context[wq::kLimit];
  stride_ = size_t{1} << (is_xrc ? in[xrc_srq::kLogStride] + 4 : context[wq::kLogStride]);
  require(entries_ <= 1U << hca.caps.log_max_srq_sz && stride_ >= 32 && stride_ <= hca.caps.max_wqe_sz_rq,
          "it has {} entries of {} bytes", entries_, stride_);
  if (is_xrc) {
    xrcd = hca.xrcds[in[xrc_srq::kXrcd]];
    cq = hca.cqs[in[xrc_srq::kCq]];
    user_index = hca.user_index_of(in[xrc_srq::kUserIndex]);
  } else {
    require(in[rmp::kState] == rmp::kReady, "a new RMP is not ready");
    require(context[wq::kType] == wq::kLinkedList, "an RMP that is not a linked list is not modelled");
  }
  buffer_.emplace(
      hca.memory,
      is_xrc ? PageList::of_queue(in.at(Hca::kPageList), in[xrc_srq::kLogPageSize], in[xrc_srq::kPageOffset])
             : wq::pages_of(in),
      entries_ * stride_, false);
  posted_.emplace(hca.memory, is_xrc ? in.wide(xrc_srq::kRecord) : context.wide(wq::kRecord));
  posted_->require_zero();
  watch_ = buffer_->watch(0, entries_ * stride_);
  created_.bytes.resize(Hca::kPageList);
}

void Srq::arm(const Command& command) {
  const Input& in = command.in;
  if (is_broken) throw ExpectedFailure{Status::bad_resource_state};
  if (xrcd)
    require(command.op_mod() == 1, "the op_mod is not that for an XRC SRQ");
  else
    require(in[rmp::kCurrentState] == rmp::kReady && in[rmp::kState] == rmp::kReady &&
                in.wide(rmp::kModifyMask) == 1,
            "it must go from ready to ready, and select only the limit");
  const uint32_t limit = xrcd ? in[xrc_srq::kArmLimit] : in.at(wq::kInCommand)[wq::kLimit];
  require(limit < entries_, "the limit is {}", limit);
  limit_ = limit;
}

void Srq::query(Command& command) const {
  Block now = created_;
  std::fill_n(now.bytes.begin(), 0x10, 0);
  if (xrcd)
    now.set(xrc_srq::kLimit, limit_).set(xrc_srq::kState, is_broken ? 1 : 0);
  else
    now.set(wq::kLimit.after(wq::kInCommand), limit_).set(rmp::kState, is_broken ? rmp::kError : rmp::kReady);
  command.reply(0, now);
}

uint32_t Srq::waiting() const {
  const auto count = static_cast<uint16_t>(posted_->read() - taken_);
  if (count + held_.size() >= entries_) throw Violation("SRQ {:#x} has no spare WQE to link to", number);
  return count;
}

std::optional<ReceiveWqe> Srq::peek() const {
  if (is_broken || waiting() == 0) return std::nullopt;
  if (next_ >= entries_ || held_.contains(next_))
    throw Violation("the list of SRQ {:#x} leads to WQE {}", number, next_);
  hca_.card.require_ordered(buffer_->extent(next_ * stride_, stride_), posted_->extent(), "an SRQ's WQE");
  return ReceiveWqe{next_, ReceiveWqe::parse_sges(buffer_->read(next_ * stride_, stride_), 16)};
}

void Srq::take() {
  constexpr Field kNextIndex{2, 2};
  held_.insert(next_);
  next_ = static_cast<uint16_t>(buffer_->read(next_ * stride_, 4)[kNextIndex]);
  ++taken_;
  if (waiting() >= limit_) return;
  limit_ = 0;
  hca_.raise(Event::srq_limit, number);
}

}  // namespace rdmapmd::model::connectx4
