#include "transport/scheduler.h"

#include "transport/queue_pair.h"

namespace rdmapmd::transport {

[[gnu::flatten]] void Scheduler::fill(Batch& batch, Time now) {
  // While others wait, so that a bulk transfer delays a small message by this many packets at most.
  constexpr uint32_t kTurn = 8;
  while (has_output() && batch.size() != Batch::kCapacity) {
    QueuePair& qp = ready_.front();
    qp.unlink();
    batch.allow(has_output() ? kTurn : Batch::kCapacity);
    if (qp.gate_ != nullptr && !qp.gate_->open) [[unlikely]]
      qp.gate_->waiting.push_back(qp);
    else if (qp.congested_) [[unlikely]]
      qp.fill_congested(batch, now);
    else
      qp.fill(batch, now);
  }
}

void Scheduler::open(BackPressure& gate) {
  gate.open = true;
  ready_.take_all_of(gate.waiting);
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
  srq.raise_fault();
  timers_.for_each([&](Timer& timer) { static_cast<QueuePair&>(timer).on_fault_of(srq); });
}

}  // namespace rdmapmd::transport
