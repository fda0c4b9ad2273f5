#pragma once

#include "transport/alarms.h"
#include "transport/connection.h"
#include "transport/router.h"

namespace rdmapmd::transport {

class QueuePair;
class ReceiveQueue;

// Gives the QPs of one thread their turns to send, and runs their timers. Idle QPs cost it nothing.
class Scheduler : Pinned {
 public:
  Scheduler(std::pmr::memory_resource& memory, RegionTable& regions, Stats& stats)
      : memory_(memory), regions_(regions), stats_(stats) {}

  [[nodiscard]] bool has_output() const { return !ready_.empty(); }
  // No timer expires before this.
  [[nodiscard]] Time deadline() const { return alarms_.deadline(); }

  void fill(Batch& batch, Time now);
  void run_timers(Time now);
  void open(Gate& gate);
  // A fault of the SRQ itself, which takes its QPs with it.
  void fail(const ReceiveQueue& srq);

 private:
  friend class QueuePair;

  List<QueuePair> ready_;
  std::pmr::memory_resource& memory_;
  RegionTable& regions_;
  Stats& stats_;
  Alarms alarms_;  // has every QP
};

}  // namespace rdmapmd::transport
