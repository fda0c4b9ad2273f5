#include "transport/scheduler.h"

#include "transport/queue_pair.h"

namespace rdmapmd::transport {

// Responses go first, so that a requester that always has work does not delay the peer's ACKs. They take at
// most half of the turn, so that the response to a long read leaves room for this QP's own requests.
[[gnu::flatten]] void QueuePair::fill(Batch& batch, Time now) {
  if (responder_.has_output()) responder_.fill(batch, (batch.room() + 1) / 2);
  if (connection_.service == wire::Service::rc) [[likely]]
    requester_.fill(batch, now);
  else if (BackPressure* back_pressure = connection_.is_xrc() ? requester_.fill_xrc(batch, now)
                                                              : requester_.fill_unreliably(batch, now))
    back_pressure->waiting.push_back(*this);
  reschedule();
}

[[gnu::flatten]] void Scheduler::fill(Batch& batch, Time now) {
  // The quantum of a QP while others are ready. A bulk transfer delays a small message by at most this many
  // packets.
  constexpr uint32_t kQuantum = 8;
  while (!batch.has_ended()) {
    // The QPs that wait for the ReadBudget come first, or others would always take the budget before them.
    const bool reads = has_read_due();
    if (!reads && ready_.empty()) return;
    QueuePair& qp = (reads ? shared_.reads.waiting : ready_).front();
    qp.unlink();
    if (reads) [[unlikely]]
      qp.requester_.stop_awaiting_budget();
    batch.allow(has_output() ? kQuantum : Batch::kCapacity);
    if (qp.back_pressure_ != nullptr && !qp.back_pressure_->open && !qp.passes_back_pressure(batch, now))
        [[unlikely]]
      continue;
    if (qp.congested_) [[unlikely]]
      qp.fill_congested(batch, now);
    else if (!qp.fill_short(batch, now))
      qp.fill(batch, now);
  }
}

void Scheduler::open(BackPressure& back_pressure) {
  back_pressure.open = true;
  retry(back_pressure);
}

void Scheduler::run_timers(Time now) {
  for (uint32_t budget = config::kBurst; budget != 0; --budget) {
    Timer* timer = timers_.expired(now);
    if (timer == nullptr) return;
    timer->unlink();
    if (const Timer* next = timers_.expired(now)) static_cast<const QueuePair*>(next)->prefetch();
    static_cast<QueuePair*>(timer)->on_timer(now);
  }
}

void Scheduler::fail(const ReceiveQueue& srq) {
  srq.raise_srq_error();
  timers_.for_each([&](Timer& timer) { static_cast<QueuePair&>(timer).on_srq_error(srq); });
}

}  // namespace rdmapmd::transport
