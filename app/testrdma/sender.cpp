#include "sender.h"

#include <rte_errno.h>

#include <algorithm>

namespace testrdma {
namespace {

constexpr uint32_t kSignalInterval = 16;
constexpr uint32_t kLargeMessage = 64U << 10;  // above this, all are signaled

// The most signaled WRs to have outstanding, which is enough to keep the link busy. More would queue up in
// the QPs, which would then send in long runs instead of round-robin, and would take long to drain.
uint32_t max_signaled_for(uint32_t size, uint32_t interval) {
  constexpr uint32_t kBytesInFlight = 4U << 20;
  return std::clamp(kBytesInFlight / interval / std::max(size, 1U), 2U, 32U);
}

[[gnu::noinline]] void require_full_queue() {
  if (rte_errno != ENOMEM) throw Failure("cannot post a send: {}", rte_strerror(rte_errno));
}

}  // namespace

Sender::Sender(const Queues& queues, const Pattern& pattern, const Workload& workload)
    : queues_(queues),
      buffer_(pattern.buffer()),
      workload_(workload),
      signal_mask_(workload.size > kLargeMessage ? 0 : kSignalInterval - 1),
      max_signaled_(max_signaled_for(workload.size, signal_mask_ + 1)),
      sequences_(workload.qps),
      next_qps_(workload.burst),
      sges_(workload.burst, buffer_.sge(0, workload.size)) {
  for (ibv_sge& sge : sges_) wrs_.push_back({.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND});
}

void Sender::stream(uint64_t now) {
  if (signaled_ >= max_signaled_) return;
  const auto burst = static_cast<uint32_t>(std::min<uint64_t>(
      {workload_.burst, (max_signaled_ - signaled_) * (signal_mask_ + 1), credit_limit_ - sent_}));
  if (workload_.qps == 1) {
    post(0, burst, 0, now);
    return;
  }
  for (uint32_t i = 0, qp = next_qp_; i < burst; ++i, qp = qp + 1 == workload_.qps ? 0 : qp + 1)
    next_qps_[i] = queues_.qp(qp);
  rdmapmd_prefetch_qps(next_qps_.data(), static_cast<uint16_t>(burst));
  for (uint32_t i = 0; i < burst; ++i) {
    post(next_qp_, 1, RDMAPMD_MORE, now);
    if (++next_qp_ == workload_.qps) next_qp_ = 0;
  }
  rdmapmd_flush(queues_.group());
}

bool Sender::send_one(uint32_t qp, uint64_t now) { return post(qp, 1, 0, now) == 1; }

// Each QP signals at a different phase, so that completions arrive evenly.
[[gnu::always_inline]] inline uint32_t Sender::post(uint32_t qp, uint32_t count, unsigned flags,
                                                    uint64_t now) {
  const uint32_t first = sequences_[qp];
  for (uint32_t i = 0; i < count; ++i) {
    const uint32_t offset = workload_.verify ? Pattern::offset_of(qp, first + i) : offset_;
    offset_ = (offset_ + workload_.size) % kArea;
    sges_[i].addr = reinterpret_cast<uintptr_t>(buffer_.data() + offset);
    wrs_[i].wr_id = now;
    wrs_[i].send_flags = ((qp + first + i) & signal_mask_) == signal_mask_ ? IBV_SEND_SIGNALED : 0;
  }
  const uint32_t posted = rdmapmd_post_send(queues_.qp(qp), wrs_.data(), static_cast<uint16_t>(count), flags);
  if (posted != count) [[unlikely]]
    require_full_queue();
  signaled_ += (((qp + first) & signal_mask_) + posted) >> std::popcount(signal_mask_);
  sequences_[qp] += posted;
  sent_ += posted;
  return posted;
}

}  // namespace testrdma
