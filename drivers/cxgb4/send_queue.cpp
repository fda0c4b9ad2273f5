#include "cxgb4/send_queue.h"

#include "cxgb4/srq.h"

namespace rdmapmd::cxgb4 {

namespace {

uint32_t slots_of_longest(const ibv_qp_cap& sizes) {
  return slots_for(sizeof(Transfer) + std::max<size_t>(kMostParts * sizeof(Part), sizes.max_inline_data));
}

size_t write_data(uint8_t* place, const ibv_send_wr& wr, uint32_t length) {
  if (wr.num_sge != 0 && (wr.send_flags & IBV_SEND_INLINE) == 0)
    return write_parts(place, wr.sg_list, wr.num_sge);
  view<DataHead>(place) = {DataHead::kInline, length};
  uint8_t* next = place + sizeof(DataHead);
  for (const ibv_sge& part : std::span(wr.sg_list, static_cast<size_t>(wr.num_sge)))
    next = std::copy_n(reinterpret_cast<const uint8_t*>(part.addr), part.length, next);
  return static_cast<size_t>(next - place);
}

// All but the index and the size. Returns the size.
size_t write_request(uint8_t* place, const ibv_send_wr& wr, uint32_t length, uint8_t flags) {
  const bool fenced = (wr.send_flags & IBV_SEND_FENCE) != 0,
             solicits = (wr.send_flags & IBV_SEND_SOLICITED) != 0;
  const auto with = [&](int more) { return static_cast<uint8_t>(flags | more); };
  const int usual = (fenced ? WorkHead::kAfterReads : 0) | (solicits ? WorkHead::kSolicited : 0);
  switch (wr.opcode) {
    case IBV_WR_RDMA_READ:
      view<ReadRequest>(place) = {
          .head = {WorkHead::kRead, static_cast<uint8_t>(fenced ? WorkHead::kAfterReads : 0)},
          .local_key = length != 0 ? wr.sg_list->lkey : kEmptyReadKey,
          .local_address = length != 0 ? wr.sg_list->addr : 0,
          .length = length,
          .remote_key = length != 0 ? wr.wr.rdma.rkey : kEmptyReadKey,
          .remote_address = length != 0 ? wr.wr.rdma.remote_addr : 0};
      return sizeof(ReadRequest);
    case IBV_WR_LOCAL_INV:
      view<Transfer>(place) = {
          {WorkHead::kInvalidate, with(fenced ? WorkHead::kAfterAll : 0)}, 0, wr.invalidate_rkey};
      return offsetof(Transfer, length);
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: {
      const bool immediate = wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
      view<Transfer>(place) = {{WorkHead::kWrite, with(usual | (immediate ? WorkHead::kWithImmediate : 0))},
                               immediate ? be32toh(wr.imm_data) : 0,
                               0,
                               length,
                               wr.wr.rdma.rkey,
                               wr.wr.rdma.remote_addr};
      break;
    }
    default: {
      const bool invalidates = wr.opcode == IBV_WR_SEND_WITH_INV;
      view<Transfer>(place) = {{WorkHead::kSend, with(usual)},
                               fmt::underlying(Operation::send) + (solicits ? 2U : 0) + (invalidates ? 1 : 0),
                               invalidates ? wr.invalidate_rkey : 0,
                               length};
    }
  }
  return offsetof(Transfer, data) + write_data(place + offsetof(Transfer, data), wr, length);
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
      most_inline_(slots_of_longest(sizes) * kSlot - uint32_t{sizeof(Transfer)}),
      entries_(mask_ + 1),
      ring_(group.adapter.hca, (depth_ + 1) * slots_of_longest(sizes)) {
  sizes.max_send_wr = depth_;
  sizes.max_send_sge = kMostParts;
  sizes.max_inline_data = most_inline_;
}

Resource SendQueue::describe(uint32_t number) {
  unlink();
  posted_ = reported_ = freed_ = reads_ = 0;
  ring_.rewind({});
  ring_.attach(number);
  return {.kind = Resource::send_queue, .number = number, .ring = ring_.placement(cq_.number(), kWorkBursts)};
}

Posted SendQueue::post(std::span<const ibv_send_wr> requests, unsigned flags, bool may_read) {
  const auto before = std::tuple(ring_.mark(), posted_, reads_);
  Posted posted{};
  while (posted.count < requests.size() && (posted.error = push(requests[posted.count], may_read)) == 0)
    ++posted.count;
  if (posted.error != 0 && (flags & RDMAPMD_ALL_OR_NONE) != 0) {
    std::tie(std::ignore, posted_, reads_) = before;
    ring_.rewind(std::get<0>(before));
    posted.count = 0;
  }
  group_.unrung.push_back(*this);
  return posted;
}

inline int SendQueue::check(const ibv_send_wr& wr, uint64_t length, bool may_read) const {
  const bool is_inline = (wr.send_flags & IBV_SEND_INLINE) != 0;
  // Each bit of send_ops is at its opcode.
  if (wr.opcode > IBV_WR_SEND_WITH_INV || (group_.device.info.send_ops >> wr.opcode & 1) == 0)
    return EOPNOTSUPP;
  if (wr.opcode == IBV_WR_RDMA_READ && (wr.num_sge > 1 || is_inline || !may_read)) return EINVAL;
  if (length > (is_inline ? most_inline_ : Device::kLongestMessage)) return EINVAL;
  return posted_ - freed_ == depth_ ? ENOMEM : 0;
}

inline int SendQueue::push(const ibv_send_wr& wr, bool may_read) {
  if (static_cast<uint32_t>(wr.num_sge) > kMostParts) return EINVAL;
  uint64_t total = 0;
  for (int i = 0; i < wr.num_sge; ++i) total += wr.sg_list[i].length;
  if (const int error = check(wr, total, may_read); error != 0) [[unlikely]]
    return error;
  const auto length = static_cast<uint32_t>(total);
  const bool is_signaled = signals_all_ || (wr.send_flags & IBV_SEND_SIGNALED) != 0;
  const uint32_t index = posted_++ & mask_;
  entries_[index] = {wr.wr_id, length, completion_opcode(wr.opcode), is_signaled, false};
  reads_ += wr.opcode == IBV_WR_RDMA_READ ? 1 : 0;
  ring_.push([&](uint8_t* place) {
    const size_t size = write_request(place, wr, length, is_signaled ? WorkHead::kSignaled : 0);
    view<WorkHead>(place).index = static_cast<uint16_t>(index);
    view<WorkHead>(place).sixteenths = sixteenths_of(size);
    return size;
  });
  return 0;
}

void SendQueue::on_completion(uint16_t index) {
  entries_[index & mask_].is_done = true;
  report();
}

std::optional<uint16_t> SendQueue::oldest_read() const {
  for (uint32_t position = reported_; position != posted_; ++position)
    if (const Entry& entry = entries_[position & mask_]; entry.opcode == IBV_WC_RDMA_READ && !entry.is_done)
      return position & mask_;
  return std::nullopt;
}

void SendQueue::on_read_response() {
  if (const auto index = oldest_read()) on_completion(*index);
}

// The card says nothing of a send or a write that is not signaled.
void SendQueue::report() {
  for (uint32_t position = reported_; position != posted_; ++position) {
    const Entry& entry = entries_[position & mask_];
    const bool is_read = entry.opcode == IBV_WC_RDMA_READ;
    if (!entry.is_signaled && !is_read) continue;
    if (!entry.is_done) return;
    reported_ = position + 1;
    reads_ -= is_read ? 1 : 0;
    if (entry.is_signaled) cq_.add({&qp_, true, position});
  }
}

// What the card had finished before the culprit, without a word, has succeeded.
void SendQueue::flush(std::optional<uint16_t> culprit, ibv_wc_status status) {
  const auto is_silent = [](const Entry& entry) {
    return !entry.is_signaled && entry.opcode != IBV_WC_RDMA_READ;
  };
  while (culprit && reported_ != posted_ && (reported_ & mask_) != *culprit &&
         is_silent(entries_[reported_ & mask_]))
    ++reported_;
  for (reads_ = 0; reported_ != posted_; ++reported_)
    cq_.add(
        {&qp_, true, reported_, {.status = (reported_ & mask_) == culprit ? status : IBV_WC_WR_FLUSH_ERR}});
  unlink();
  ring_.rewind({});
}

}  // namespace rdmapmd::cxgb4
