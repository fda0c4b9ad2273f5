#pragma once

#include <atomic>
#include <vector>

#include "roce/path.h"
#include "support/storage.h"

struct rte_mbuf;

namespace rdmapmd::roce {

// One poll group's references to the payloads that it has attached to mbufs as external buffers (zero_copy),
// oldest first. The port may still read such a payload, so its MR cannot be deregistered.
//
// A reference ends when the PMD frees the mbuf, which it may do arbitrarily late. So it also ends when its
// packet or a later one is acknowledged, because a TX queue sends in order. References can outlive the group.
class alignas(kCacheLine) ExtbufRefs : NonMovable {
 public:
  ~ExtbufRefs() { release_before(tail_); }

  // All but any_within() are for the group's own thread.
  void open(uint32_t capacity) {
    if (ring_.empty()) ring_ = std::vector<Ref>(std::bit_ceil(capacity));
  }
  [[nodiscard]] bool empty() const {
    return head_.load(std::memory_order_relaxed) == tail_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] size_t room() const {
    return ring_.size() - (tail_.load(std::memory_order_relaxed) - head_.load(std::memory_order_relaxed));
  }
  // `attached` is the mbuf that has the payload as its external buffer. Its reference count is raised.
  void add(const wire::TxPacket& packet, rte_mbuf& attached);
  void on_acknowledged(const wire::Route& route, wire::Psn unacknowledged);
  // The route's connection has ended, so the ACKs of a later connection whose route has the same address must
  // not end its references.
  void on_disconnected(const wire::Route& route);
  // Ends the oldest references whose mbufs the PMD has freed.
  void collect();

  // True if a thread waits for references to end. The group then sends padding frames, which make the PMD
  // free its older mbufs.
  [[nodiscard]] bool wants_padding() const { return padding_.load(std::memory_order_relaxed) != 0; }
  void on_padding(uint32_t frames) { padding_ -= std::min(frames, padding_.load()); }

  // Returns whether the port may still read any of this memory, and if so requests padding. Any thread may
  // call it.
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
