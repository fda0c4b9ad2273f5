#pragma once

#include <map>

#include "support/list.h"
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
  [[nodiscard]] Time deadline() const { return alarms_.empty() ? kNever : alarms_.begin()->first; }

  void fill(Batch& batch, Time now);
  void run_timers(Time now);
  void open(Gate& gate);
  // A fault of the SRQ itself, which takes its QPs with it.
  void fail(const ReceiveQueue& srq);

 private:
  friend class QueuePair;
  // Every QP has an entry for life, so the data path moves nodes and allocates none. An alarm may be early:
  // deadlines that move later, as they do with every ACK, leave it alone.
  using Alarms = std::pmr::multimap<Time, QueuePair*>;

  List<QueuePair> ready_;
  // Its own, so that no node shares a cache line with another thread's.
  std::pmr::unsynchronized_pool_resource alarm_memory_{std::pmr::new_delete_resource()};
  Alarms alarms_{&alarm_memory_};
  std::pmr::memory_resource& memory_;
  RegionTable& regions_;
  Stats& stats_;
};

}  // namespace rdmapmd::transport
