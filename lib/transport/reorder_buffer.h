#pragma once

#include <list>
#include <memory_resource>

#include "transport/context.h"
#include "wire/packet.h"

namespace rdmapmd::transport {

// The memory of all the reorder buffers of one thread. Once the pool holds kMaxPackets, a further packet is
// dropped, and its sender retransmits it.
struct ReorderPool : NonMovable {
  static constexpr uint32_t kMaxPackets = 16384;

  std::pmr::unsynchronized_pool_resource memory;
  uint32_t packets = 0;
};

// Copies of packets that arrived out of order, sorted by PSN.
class ReorderBuffer : NonMovable {
 public:
  struct Entry {
    // The packet is valid until the entry is removed.
    [[nodiscard]] wire::Packet packet() const {
      return {nullptr, nullptr, &bth, payload, size, wire::traits_of(bth.opcode)};
    }

    wire::Bth bth;
    std::array<uint8_t, wire::kMaxExtensionSize> extension;
    uint32_t size;
    uint8_t* payload;
  };

  explicit ReorderBuffer(ReorderPool& pool) : pool_(pool), entries_(&pool.memory) {}
  ~ReorderBuffer() { clear(); }

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const Entry& front() const { return entries_.front(); }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

  // Checks the packet's ICRC and copies it. Returns the counter that says what became of it, which is
  // rx_kept_early if it was added.
  Stat add(const wire::Packet& packet);
  void pop_front();
  void clear() {
    while (!empty()) pop_front();
  }

 private:
  ReorderPool& pool_;
  std::pmr::list<Entry> entries_;
};

}  // namespace rdmapmd::transport
