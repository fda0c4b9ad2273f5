#pragma once

#include <atomic>
#include <vector>

#include "roce/path.h"
#include "support/storage.h"

struct rte_mbuf;

namespace rdmapmd::roce {

// The payloads that one poll group has attached to frames, and that the port may still read, oldest first.
//
// Ports free what they have sent as late as they like, so a loan also ends when its packet or a later one is
// acknowledged: a queue sends in order.
class alignas(kCacheLine) Loans : Pinned {
 public:
  // The group's own thread.
  void open(uint32_t capacity) {
    if (ring_.empty()) ring_ = std::vector<Loan>(std::bit_ceil(capacity));
  }
  [[nodiscard]] bool empty() const {
    return head_.load(std::memory_order_relaxed) == tail_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool full() const {
    return tail_.load(std::memory_order_relaxed) - head_.load(std::memory_order_relaxed) == ring_.size();
  }
  // Takes a reference of its own to the mbuf that the payload is attached to.
  void add(const wire::Outgoing& packet, rte_mbuf& attached, transport::Time now);
  void on_acknowledged(const wire::Route& route, wire::Psn unacknowledged);
  void collect(transport::Time now);

  // Any thread.
  [[nodiscard]] bool reach_into(const void* start, size_t length) const;

 private:
  struct Loan {
    std::atomic<uintptr_t> payload;
    rte_mbuf* attached;
    const wire::Route* route;
    transport::Time since;
    wire::Psn psn;
  };

  Loan& at(uint32_t index) { return ring_[index & (ring_.size() - 1)]; }
  void end_before(uint32_t end);

  std::vector<Loan> ring_;
  std::atomic<uint32_t> head_ = 0;
  std::atomic<uint32_t> tail_ = 0;
};

}  // namespace rdmapmd::roce
