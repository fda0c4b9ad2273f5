// How the card finds memory: page tables, rings, doorbell records and keys.
#pragma once

#include "mlx4/base/entries.h"
#include "mlx4/base/hca.h"

namespace rdmapmd::mlx4 {

// A run of MTT entries for memory that lies unbroken at `address`.
class Translation : Pinned {
 public:
  Translation(Hca& hca, uint64_t address, uint64_t size, unsigned page_shift);
  // In bytes from the start of the table.
  [[nodiscard]] uint64_t offset() const { return entries_.start() * sizeof(Be64); }

 private:
  Number entries_;
};

class Ring : Pinned {
 public:
  Ring(Hca& hca, size_t size) : memory_(hca.dma, size), pages_(hca, memory_.address(), memory_.size(), 12) {}
  [[nodiscard]] uint8_t* data() const { return memory_.data(); }
  [[nodiscard]] Placement placement() const {
    return {.mtt_high = static_cast<uint8_t>(pages_.offset() >> 32),
            .mtt_low = static_cast<uint32_t>(pages_.offset())};
  }

 private:
  pci::DmaBuffer memory_;
  Translation pages_;
};

// Counters that the card reads from memory, in a cache line of their own.
class DoorbellRecord : Pinned {
 public:
  explicit DoorbellRecord(Hca& hca) : memory_(hca.dma, kChunk, kChunk) {}
  void set(uint32_t value, size_t word = 0) {
    publish(view<Be32>(memory_.data() + word * sizeof(Be32)), value);
  }
  [[nodiscard]] uint64_t address() const { return memory_.address(); }

 private:
  pci::DmaBuffer memory_;
};

// An entry of the protection table. The bits of its key that are not its index are random.
class Key : Pinned {
 public:
  explicit Key(Hca& hca);
  ~Key();

  void enable(KeyContext context);
  void disable();

  [[nodiscard]] uint32_t value() const { return value_; }

 private:
  [[nodiscard]] uint32_t index() const { return static_cast<uint32_t>(index_.start()); }

  Commands& commands_;
  Number index_;
  uint32_t value_;
  bool enabled_ = false;
};

// Local access to all that the card can reach, by its own addresses.
struct PhysicalKey : Key {
  PhysicalKey(Hca& hca, uint32_t pd);
};

// A PD that no application has, whose one key takes the card's own addresses and opens nothing to peers.
class PrivateDomain : Pinned {
 public:
  explicit PrivateDomain(Hca& hca) : pd_(hca.pds), key_(hca, pd()) {}
  [[nodiscard]] uint32_t pd() const { return static_cast<uint32_t>(pd_.start()); }
  [[nodiscard]] uint32_t key() const { return key_.value(); }

 private:
  Number pd_;
  PhysicalKey key_;
};

}  // namespace rdmapmd::mlx4
