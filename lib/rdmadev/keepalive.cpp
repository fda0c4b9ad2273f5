#include "rdmadev/keepalive.h"

#include "rdmadev/endpoint.h"
#include "rdmapmd_config.h"
#include "support/rollback.h"

namespace rdmapmd {
namespace {

// Each poll reads this, and the coarse clock takes only a few nanoseconds.
Keepalives::Time coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + Keepalives::Time(now.tv_nsec);
}

}  // namespace

void Keepalives::add(Qp& qp, Time interval) {
  const auto timer = timers_.emplace(coarse_time() + interval, Entry{qp, interval});
  Rollback added([&] { timers_.erase(timer); });
  by_number_.emplace(qp.number, timer);
  added.cancel();
}

void Keepalives::remove(const Qp& qp) {
  if (const auto found = by_number_.extract(qp.number)) timers_.erase(found.mapped());
}

void Keepalives::on_reset(const Qp& qp) {
  if (const auto found = by_number_.find(qp.number); found != by_number_.end())
    found->second->second.is_posted = false;
}

// A QP that is not connected yet refuses the WR, and is tried again after its interval.
void Keepalives::send_due() {
  const Time now = coarse_time();
  for (uint32_t left = config::kBurst; left != 0 && !timers_.empty() && timers_.begin()->first <= now;
       --left) {
    auto timer = timers_.extract(timers_.begin());
    Entry& entry = timer.mapped();
    const ibv_send_wr wr{.wr_id = wr_id(), .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    if (!entry.is_posted) entry.is_posted = entry.qp.post_send({&wr, 1}, 0).count == 1;
    timer.key() = now + entry.interval;
    by_number_.at(entry.qp.number) = timers_.insert(std::move(timer));
  }
}

// The CQ is polled again for each CQE that is taken out, because a short result tells the caller that the CQ
// is empty.
size_t Keepalives::poll(Cq& cq, std::span<ibv_wc> completions) {
  send_due();
  size_t kept = 0;
  for (bool took_any = true; std::exchange(took_any, false);)
    for (const auto room = completions.subspan(kept); const ibv_wc& wc : room.first(cq.poll(room))) {
      if (wc.wr_id != wr_id()) {
        completions[kept++] = wc;
        continue;
      }
      on_completion(wc);
      took_any = true;
    }
  return kept;
}

// A flushed keepalive is ignored: the QP failed for another reason, which the application knows of.
void Keepalives::on_completion(const ibv_wc& wc) {
  const auto found = by_number_.find(wc.qp_num);
  if (found == by_number_.end() || wc.status == IBV_WC_WR_FLUSH_ERR) return;
  Entry& entry = found->second->second;
  entry.is_posted = wc.status != IBV_WC_SUCCESS;
  if (!entry.is_posted) return;
  entry.qp.raise(IBV_EVENT_QP_FATAL);
  if (entry.qp.cm != nullptr) entry.qp.cm->on_keepalive_failure();
}

// Ends the sleep when the next keepalive is due, but after 1 ms at least. The coarse clock may not advance
// during a shorter sleep, and the caller would then spin.
void Keepalives::shorten(rdmapmd_wait& wait) const {
  if (timers_.empty()) return;
  const int64_t left =
      std::max<Time>(timers_.begin()->first - coarse_time(), std::chrono::milliseconds(1)).count();
  if (wait.timeout_ns < 0 || wait.timeout_ns > left) wait.timeout_ns = left;
}

}  // namespace rdmapmd
