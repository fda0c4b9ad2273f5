#pragma once

#include <atomic>
#include <vector>

#include "roce/path.h"
#include "support/storage.h"

struct rte_mbuf;

namespace rdmapmd::roce {

// The payloads that one poll group has attached to frames, and that the port may still read, oldest first.
//
// A loan ends when the port frees its mbuf, however long that takes. Ports do that as late as they like, so
// it also ends when its packet or a later one is acknowledged: a queue sends in order. Loans can outlive
// their group.
class alignas(kCacheLine) ExtbufRefs : NonMovable {
 public:
  ~ExtbufRefs() { release_before(tail_); }

  // The group's own thread.
  void open(uint32_t capacity) {
    if (ring_.empty()) ring_ = std::vector<Ref>(std::bit_ceil(capacity));
  }
  [[nodiscard]] bool empty() const {
    return head_.load(std::memory_order_relaxed) == tail_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool full() const {
    return tail_.load(std::memory_order_relaxed) - head_.load(std::memory_order_relaxed) == ring_.size();
  }
  // Takes a reference of its own to the mbuf that the payload is attached to.
  void add(const wire::TxPacket& packet, rte_mbuf& attached);
  void on_acknowledged(const wire::Route& route, wire::Psn unacknowledged);
  // The route's connection has ended. ACKs of the next one at its address say nothing about these loans.
  void on_disconnected(const wire::Route& route);
  void collect();

  // Whether a thread waits for loans, and the group should make the port free them by sending more frames.
  [[nodiscard]] bool wants_padding() const { return padding_.load(std::memory_order_relaxed) != 0; }
  void on_padding(uint32_t frames) { padding_ -= std::min(frames, padding_.load()); }

  // Any thread. True if the port may still read any of this memory, and then asks for padding.
  [[nodiscard]] bool any_within(const void* start, size_t length) const;

 private:
  struct Ref {
    std::atomic<uintptr_t> payload;
    std::atomic<rte_mbuf*> attached;
    const wire::Route* route;
    wire::Psn psn;
  };

  Ref& at(uint32_t index) { return ring_[index & (ring_.size() - 1)]; }
  void release_before(uint32_t end);

  std::vector<Ref> ring_;
  std::atomic<uint32_t> head_ = 0;
  std::atomic<uint32_t> tail_ = 0;
  mutable std::atomic<uint32_t> padding_ = 0;  // frames still to send
};

}  // namespace rdmapmd::roce
