#include "sender.h"

#include <rte_errno.h>

#include <algorithm>
#include <utility>

namespace testrdma {
namespace {

constexpr uint32_t kSignalInterval = 16;
constexpr uint32_t kLargeMessage = 64U << 10;  // above this, all are signaled

// A wr_id has the TSC time of the post, the QP's index, and the low bits of the QP's count of messages.
constexpr unsigned kCountBits = 5, kQpBits = 17, kTimeShift = kCountBits + kQpBits;
constexpr uint64_t kCountMask = (1U << kCountBits) - 1, kQpMask = (1U << kQpBits) - 1;

uint32_t signal_interval_for(const Workload& workload) {
  return workload.size > kLargeMessage
             ? 1
             : std::bit_floor(std::clamp(workload.send_depth() / 2, 1U, kSignalInterval));
}

// The most signaled WRs of all QPs to have outstanding. By default that is enough to keep the link busy. More
// would queue up in the QPs, which would then send in long runs instead of round-robin, and would take long
// to drain.
uint32_t max_signaled_for(const Workload& workload, uint32_t interval) {
  constexpr uint32_t kBytesInFlight = 4U << 20;
  if (workload.depth != 0) return Queues::kMaxSendCqes / 2;
  return std::clamp(kBytesInFlight / interval / std::max(workload.size, 1U), 2U, 32U);
}

}  // namespace

Sender::Sender(const Queues& queues, const Pattern& pattern, const OneSided* one_sided,
               const Workload& workload)
    : queues_(queues),
      buffer_(pattern.buffer()),
      one_sided_(one_sided),
      workload_(workload),
      depth_(workload.send_depth()),
      signal_mask_(signal_interval_for(workload) - 1),
      max_signaled_(max_signaled_for(workload, signal_mask_ + 1)),
      plain_(one_sided == nullptr && !workload.unreliable()),
      counts_(workload.qps),
      next_qps_(workload.burst),
      sges_(workload.burst, buffer_.sge(0, workload.size)) {
  // Some unreliable messages may be lost, so each tells the receiver its number.
  const ibv_wr_opcode opcode = workload.unreliable() && workload.verify ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
  for (ibv_sge& sge : sges_) wrs_.push_back({.sg_list = &sge, .num_sge = 1, .opcode = opcode});
}

void Sender::start(uint32_t iterations) {
  for (ibv_send_wr& wr : wrs_) wr.qp_type.xrc.remote_srqn = queues_.peer().srq;
  for (Counts& counts : counts_) counts.limit = iterations != 0 ? iterations : UINT64_MAX;
  unposted_ = iterations != 0 ? iterations * counts_.size() : UINT64_MAX;
}

// A QP with one-sided WRs outstanding posts one more. Its last WR is always signaled, so that CQE completes
// the unsignaled ones before it.
void Sender::stop() {
  if (std::exchange(unposted_, 0) == 0 || one_sided_ == nullptr) return;
  for (Counts& counts : counts_) {
    counts.limit = std::min(counts.limit, counts.posted + (counts.posted != counts.completed ? 1 : 0));
    unposted_ += counts.limit - counts.posted;
  }
}

void Sender::stream(uint64_t now) {
  if (signaled_ >= max_signaled_) return;
  const auto burst = static_cast<uint32_t>(std::min<uint64_t>(
      {workload_.burst, (max_signaled_ - signaled_) * (signal_mask_ + 1), credit_limit_ - sent_}));
  if (workload_.qps == 1) {
    post(0, burst, 0, now);
    return;
  }
  for (uint32_t i = 0; i < burst; ++i) {
    post(next_qp_, 1, RDMAPMD_MORE, now);
    if (++next_qp_ == workload_.qps) next_qp_ = 0;
  }
  // The next burst's QPs are prefetched, so that their cache misses overlap with this burst's transmission.
  for (uint32_t i = 0, qp = next_qp_; i < burst; ++i, qp = qp + 1 == workload_.qps ? 0 : qp + 1)
    next_qps_[i] = queues_.qp(qp);
  rdmapmd_prefetch_qps(next_qps_.data(), static_cast<uint16_t>(burst));
  rdmapmd_flush(queues_.group());
}

bool Sender::send_one(uint32_t qp) { return post(qp, 1, 0, 0) == 1; }

// Each QP signals at a different phase, so that completions arrive evenly.
[[gnu::always_inline]] inline uint32_t Sender::post(uint32_t qp, uint32_t count, unsigned flags,
                                                    uint64_t now) {
  Counts& counts = counts_[qp];
  const uint64_t first = counts.posted;
  count = static_cast<uint32_t>(
      std::min<uint64_t>(count, std::min(counts.completed + depth_, counts.limit) - first));
  if (count == 0) return 0;
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t sequence = first + i;
    const uint32_t offset = workload_.verify ? Pattern::offset_of(qp, sequence) : offset_;
    const bool signaled = ((qp + sequence) & signal_mask_) == signal_mask_ || sequence + 1 == counts.limit;
    offset_ = (offset_ + workload_.size) % kArea;
    sges_[i].addr = reinterpret_cast<uintptr_t>(buffer_.data() + offset);
    wrs_[i].send_flags = signaled ? IBV_SEND_SIGNALED : 0;
    if (!signaled) continue;
    wrs_[i].wr_id = now << kTimeShift | qp << kCountBits | ((sequence + 1) & kCountMask);
    ++signaled_;
  }
  if (!plain_) [[unlikely]]
    adapt(qp, first, count);
  post_wrs(qp, count, flags);
  counts.posted += count;
  sent_ += count;
  unposted_ -= count;
  return count;
}

// Turns plain sends into the workload's WRs. A write that is read back is posted here, unsignaled, and its
// read replaces it in `wrs_`.
[[gnu::noinline]] void Sender::adapt(uint32_t qp, uint64_t first, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) {
    ibv_send_wr& wr = wrs_[i];
    wr.imm_data = static_cast<uint32_t>(first + i);
    if (workload_.ud) wr.wr.ud = {queues_.ah(), queues_.peer().qps[qp], Queues::kQkey};
    if (one_sided_ == nullptr) continue;
    one_sided_->convert(wr, qp, first + i, static_cast<uint32_t>(sges_[i].addr - buffer_.sge(0, 0).addr));
    if (!one_sided_->reads_back()) continue;
    ibv_send_wr write = wr;
    write.send_flags = 0;
    if (rdmapmd_post_send(queues_.qp(qp), &write, 1, RDMAPMD_MORE) != 1)
      throw Failure("cannot post a write: {}", rte_strerror(rte_errno));
    one_sided_->convert_to_read_back(wr, qp, first + i);
  }
}

inline void Sender::post_wrs(uint32_t qp, uint32_t count, unsigned flags) {
  if (rdmapmd_post_send(queues_.qp(qp), wrs_.data(), static_cast<uint16_t>(count), flags) != count)
      [[unlikely]]
    throw Failure("cannot post a WR: {}", rte_strerror(rte_errno));
}

bool Sender::on_completion(const ibv_wc& wc) {
  const auto qp = static_cast<uint32_t>(wc.wr_id >> kCountBits & kQpMask);
  uint64_t& completed = counts_[qp].completed;
  const uint64_t count = (wc.wr_id - completed) & kCountMask;
  bool right = true;
  if (workload_.verify && one_sided_ != nullptr) [[unlikely]]
    for (uint64_t i = 0; i < count; ++i) right &= one_sided_->has_expected_result(qp, completed + i);
  completed += count;
  completed_ += count;
  --signaled_;
  return right;
}

uint64_t Sender::ticks_since_post(const ibv_wc& wc, uint64_t now) {
  return (now - (wc.wr_id >> kTimeShift)) & UINT64_MAX >> kTimeShift;
}

}  // namespace testrdma
