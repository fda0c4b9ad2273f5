// How the card finds memory: page tables, keys and rings.
#pragma once

#include "common/mellanox/base/hca.h"

namespace rdmapmd::mellanox {

// A run of MTT entries for memory that lies unbroken at `address`.
class Translation : NonMovable {
 public:
  Translation(Hca& hca, uint64_t address, uint64_t size, unsigned page_shift);
  // In bytes from the start of the table.
  [[nodiscard]] uint64_t offset() const { return entries_.start() * sizeof(Be64); }

 private:
  Number entries_;
};

// An entry of the protection table. The bits of its key that are not its index are random.
class Key : NonMovable {
 public:
  explicit Key(Hca& hca);
  ~Key();

  // Without `pages`, a region has the card's own addresses. A window has no `page_shift`.
  void enable(KeyContext context, const Translation* pages = nullptr, unsigned page_shift = 0);
  void disable();

  [[nodiscard]] uint32_t value() const { return value_; }

 private:
  [[nodiscard]] uint32_t index() const { return static_cast<uint32_t>(index_.start()); }

  Hca& hca_;
  Number index_;
  uint32_t value_;
  bool enabled_ = false;
};

// Local access to all that the card can reach, by its own addresses.
struct PhysicalKey : Key {
  PhysicalKey(Hca& hca, uint32_t pd);
};

// The memory of a queue. ConnectX knows it by its page table, and InfiniHost as a region that starts at 0.
class Ring : NonMovable {
 public:
  enum class Writer : uint8_t { driver, card };

  Ring(Hca& hca, size_t size, uint32_t pd, Writer writer);
  [[nodiscard]] uint8_t* data() const { return memory_.data(); }
  [[nodiscard]] uint64_t page_table() const { return pages_.offset(); }
  [[nodiscard]] uint32_t key() const { return key_->value(); }

 private:
  pci::DmaBuffer memory_;
  Translation pages_;
  std::unique_ptr<Key> key_;
};

// For completions or events, `stride` bytes apart, of which none has arrived.
std::unique_ptr<Ring> make_ring_for_card(Hca& hca, uint32_t entries, size_t stride);

}  // namespace rdmapmd::mellanox
