#pragma once

#include "transport/connection.h"
#include "transport/router.h"
#include "transport/timer_wheel.h"

namespace rdmapmd::transport {

class QueuePair;
class ReceiveQueue;

// Gives the QPs of one thread their turns to send, and runs their timers. Idle QPs cost it nothing.
class Scheduler : NonMovable {
 public:
  Scheduler(std::pmr::memory_resource& memory, KeyTable& keys, Stats& stats)
      : memory_(memory), keys_(keys), stats_(stats) {}

  [[nodiscard]] bool has_output() const { return !ready_.empty(); }
  // No timer expires before this.
  [[nodiscard]] Time deadline() const { return timers_.deadline(); }

  void fill(Batch& batch, Time now);
  void run_timers(Time now);
  void open(BackPressure& gate);
  // A fault of the SRQ itself, which takes its QPs with it.
  void fail(const ReceiveQueue& srq);

 private:
  friend class QueuePair;

  List<QueuePair> ready_;
  std::pmr::memory_resource& memory_;
  KeyTable& keys_;
  Stats& stats_;
  TimerWheel timers_;  // has every QP
};

}  // namespace rdmapmd::transport
