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
  // The longest wait before an ACK probe. With many QPs it outlasts a round of them all, or each message
  // would be followed by a probe.
  Time probe_delay{};
  ReadBudget reads;
  ReorderPool reorder_pool;
};

}  // namespace rdmapmd::transport
