#pragma once

#include "transport/read_budget.h"
#include "transport/reorder_buffer.h"

namespace rdmapmd::transport {

// What the QPs of one thread share.
struct SharedResources {
  void count_qps(int change) {
    qps += change;
    probe_delay = std::max<Time>(std::chrono::milliseconds(16), qps * std::chrono::microseconds(4));
  }

  [[nodiscard]] bool exceeds_cache() const { return qps > 64; }

  int64_t qps = 0;
  // The longest wait before an ACK probe. It grows with the number of QPs, so that it is longer than it takes
  // them all to send once. Otherwise each message would be followed by a probe.
  Time probe_delay{};
  ReadBudget reads;
  ReorderPool reorder_pool;
};

}  // namespace rdmapmd::transport
