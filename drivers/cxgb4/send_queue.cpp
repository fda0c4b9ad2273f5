#include "cxgb4/send_queue.h"

#include "cxgb4/srq.h"

namespace rdmapmd::cxgb4 {

namespace {

uint32_t max_wqe_descs(const ibv_qp_cap& sizes) {
  return descs_for(sizeof(SendWriteWqe) + std::max<size_t>(kMaxSges * sizeof(Sge), sizes.max_inline_data));
}

size_t write_data(uint8_t* out, const ibv_send_wr& wr, uint32_t length) {
  if (wr.num_sge != 0 && (wr.send_flags & IBV_SEND_INLINE) == 0)
    return write_isgl(out, wr.sg_list, wr.num_sge);
  view<DataHeader>(out) = {DataHeader::kInline, length};
  uint8_t* next = out + sizeof(DataHeader);
  for (const ibv_sge& sge : std::span(wr.sg_list, static_cast<size_t>(wr.num_sge)))
    next = std::copy_n(reinterpret_cast<const uint8_t*>(sge.addr), sge.length, next);
  return static_cast<size_t>(next - out);
}

// Writes all of the WQE but its wrid and len16, and returns its size in bytes.
size_t write_wqe(uint8_t* wqe, const ibv_send_wr& wr, uint32_t length, uint8_t flags) {
  const bool fenced = (wr.send_flags & IBV_SEND_FENCE) != 0,
             solicits = (wr.send_flags & IBV_SEND_SOLICITED) != 0;
  const auto with = [&](int more) { return static_cast<uint8_t>(flags | more); };
  const int common_flags = (fenced ? WqeHeader::kReadFence : 0) | (solicits ? WqeHeader::kSolicited : 0);
  switch (wr.opcode) {
    case IBV_WR_RDMA_READ:
      view<ReadWqe>(wqe) = {
          .header = {FW_RI_RDMA_READ_WR, static_cast<uint8_t>(fenced ? WqeHeader::kReadFence : 0)},
          .stag_sink = length != 0 ? wr.sg_list->lkey : kEmptyReadStag,
          .to_sink = length != 0 ? wr.sg_list->addr : 0,
          .plen = length,
          .stag_src = length != 0 ? wr.wr.rdma.rkey : kEmptyReadStag,
          .to_src = length != 0 ? wr.wr.rdma.remote_addr : 0};
      return sizeof(ReadWqe);
    case IBV_WR_LOCAL_INV:
      view<SendWriteWqe>(wqe) = {
          {FW_RI_INV_LSTAG_WR, with(fenced ? WqeHeader::kLocalFence : 0)}, 0, wr.invalidate_rkey};
      return offsetof(SendWriteWqe, plen);
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: {
      const bool immediate = wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
      view<SendWriteWqe>(wqe) = {
          {FW_RI_RDMA_WRITE_WR, with(common_flags | (immediate ? WqeHeader::kWithImmediate : 0))},
          immediate ? be32toh(wr.imm_data) : 0,
          0,
          length,
          wr.wr.rdma.rkey,
          wr.wr.rdma.remote_addr};
      break;
    }
    default: {
      const bool invalidates = wr.opcode == IBV_WR_SEND_WITH_INV;
      view<SendWriteWqe>(wqe) = {
          {FW_RI_SEND_WR, with(common_flags)},
          fmt::underlying(RiOpcode::send) + (solicits ? 2U : 0) + (invalidates ? 1 : 0),
          invalidates ? wr.invalidate_rkey : 0,
          length};
    }
  }
  return offsetof(SendWriteWqe, data) + write_data(wqe + offsetof(SendWriteWqe, data), wr, length);
}

uint8_t completion_opcode(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ: return IBV_WC_RDMA_READ;
    case IBV_WR_LOCAL_INV: return IBV_WC_LOCAL_INV;
    default: return IBV_WC_SEND;
  }
}

}  // namespace

SendQueue::SendQueue(Group& group, Qp& qp, Cq& cq, ibv_qp_cap& sizes, bool signals_all)
    : group_(group),
      qp_(qp),
      cq_(cq),
      signals_all_(signals_all),
      depth_(std::max(sizes.max_send_wr, 7U)),
      mask_(std::bit_ceil(depth_) - 1),
      max_inline_(max_wqe_descs(sizes) * kDescSize - uint32_t{sizeof(SendWriteWqe)}),
      sw_sq_(mask_ + 1),
      ring_(group.adapter.hca, (depth_ + 1) * max_wqe_descs(sizes)) {
  sizes.max_send_wr = depth_;
  sizes.max_send_sge = kMaxSges;
  sizes.max_inline_data = max_inline_;
}

RiResource SendQueue::reset(uint32_t number) {
  unlink();
  posted_ = reported_ = freed_ = reads_ = 0;
  ring_.rewind({});
  ring_.attach(number);
  return {.type = RiResource::sq, .qid = number, .ring = ring_.config(cq_.number(), kWqFetchBursts)};
}

Posted SendQueue::post(std::span<const ibv_send_wr> wrs, unsigned flags, bool may_read) {
  const auto before = std::tuple(ring_.mark(), posted_, reads_);
  Posted posted{};
  while (posted.count < wrs.size() && (posted.error = push(wrs[posted.count], may_read)) == 0) ++posted.count;
  if (posted.error != 0 && (flags & RDMAPMD_ALL_OR_NONE) != 0) {
    std::tie(std::ignore, posted_, reads_) = before;
    ring_.rewind(std::get<0>(before));
  }
  group_.pending_doorbells.push_back(*this);
  return posted;
}

inline int SendQueue::check(const ibv_send_wr& wr, uint64_t length, bool may_read) const {
  const bool is_inline = (wr.send_flags & IBV_SEND_INLINE) != 0;
  // Bit n of send_ops stands for opcode n.
  if (wr.opcode > IBV_WR_SEND_WITH_INV || (group_.device.info.send_ops >> wr.opcode & 1) == 0)
    return EOPNOTSUPP;
  if (wr.opcode == IBV_WR_RDMA_READ && (wr.num_sge > 1 || is_inline || !may_read)) return EINVAL;
  if (length > (is_inline ? max_inline_ : Device::kMaxMessageSize)) return EINVAL;
  return posted_ - freed_ == depth_ ? ENOMEM : 0;
}

inline int SendQueue::push(const ibv_send_wr& wr, bool may_read) {
  if (static_cast<uint32_t>(wr.num_sge) > kMaxSges) return EINVAL;
  uint64_t total = 0;
  for (int i = 0; i < wr.num_sge; ++i) total += wr.sg_list[i].length;
  if (const int error = check(wr, total, may_read); error != 0) [[unlikely]]
    return error;
  const auto length = static_cast<uint32_t>(total);
  const bool is_signaled = signals_all_ || (wr.send_flags & IBV_SEND_SIGNALED) != 0;
  const uint32_t index = posted_++ & mask_;
  sw_sq_[index] = {wr.wr_id, length, completion_opcode(wr.opcode), is_signaled, false};
  reads_ += wr.opcode == IBV_WR_RDMA_READ ? 1 : 0;
  ring_.push([&](uint8_t* wqe) {
    const size_t size = write_wqe(wqe, wr, length, is_signaled ? WqeHeader::kSignaled : 0);
    view<WqeHeader>(wqe).wrid = static_cast<uint16_t>(index);
    view<WqeHeader>(wqe).len16 = len16_of(size);
    return size;
  });
  return 0;
}

void SendQueue::on_completion(uint16_t index) {
  sw_sq_[index & mask_].is_done = true;
  report();
}

std::optional<uint16_t> SendQueue::oldest_read() const {
  for (uint32_t position = reported_; position != posted_; ++position)
    if (const SwSqe& entry = sw_sq_[position & mask_]; entry.opcode == IBV_WC_RDMA_READ && !entry.is_done)
      return position & mask_;
  return std::nullopt;
}

void SendQueue::on_read_response() {
  if (const auto index = oldest_read()) on_completion(*index);
}

// Moves the completions that are in order to the software CQ. An unsignaled send or write gets no CQE, so it
// is passed over (Linux: flush_completed_wrs).
void SendQueue::report() {
  for (uint32_t position = reported_; position != posted_; ++position) {
    const SwSqe& entry = sw_sq_[position & mask_];
    const bool is_read = entry.opcode == IBV_WC_RDMA_READ;
    if (!entry.is_signaled && !is_read) continue;
    if (!entry.is_done) return;
    reported_ = position + 1;
    reads_ -= is_read ? 1 : 0;
    if (entry.is_signaled) cq_.add({&qp_, true, position});
  }
}

// Unsignaled sends and writes just before the failed WR have succeeded, so they are not flushed.
void SendQueue::flush(std::optional<uint16_t> failed_index, ibv_wc_status status) {
  const auto has_no_cqe = [](const SwSqe& entry) {
    return !entry.is_signaled && entry.opcode != IBV_WC_RDMA_READ;
  };
  while (failed_index && reported_ != posted_ && (reported_ & mask_) != *failed_index &&
         has_no_cqe(sw_sq_[reported_ & mask_]))
    ++reported_;
  for (reads_ = 0; reported_ != posted_; ++reported_)
    cq_.add({&qp_,
             true,
             reported_,
             {.status = (reported_ & mask_) == failed_index ? status : IBV_WC_WR_FLUSH_ERR}});
  unlink();
  ring_.rewind({});
}

}  // namespace rdmapmd::cxgb4
