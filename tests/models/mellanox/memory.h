// The host memory that a driver lends the card, and the translation tables that lie in it.
#pragma once

#include <map>

#include "models/mellanox/command.h"

namespace rdmapmd::model::mellanox {

// Runs of pages, by the card's own addresses for them.
class PageList {
 public:
  explicit PageList(Function& card) : card_(card) {}

  // Where `placed` is false, they follow each other from 0.
  void map(Command& command, bool placed);
  void unmap(uint64_t start, uint64_t pages);
  void clear() { runs_.clear(); }

  [[nodiscard]] uint64_t pages() const;
  [[nodiscard]] bool holds(uint64_t address, size_t size) const;
  [[nodiscard]] uint64_t bus_address(uint64_t own_address, std::string_view what) const;
  void check_writable(uint64_t own_address, std::string_view what) const {
    card_.locate(bus_address(own_address, what), true);
  }

 private:
  struct Run {
    uint64_t address, size;
  };

  Function& card_;
  std::map<uint64_t, Run> runs_;
};

// One of the tables that INIT_HCA places in context memory.
struct Table {
  // The entry must be the driver's to use, and have memory behind it.
  void check(const PageList& memory, uint64_t index) const;

  std::string_view name;
  uint64_t base, entry_size, entries, reserved;
};

// Pages that a run of MTT entries names.
class Translation {
 public:
  Translation(Function& card, const PageList& memory, const Table& table, uint64_t first_entry,
              unsigned page_shift);

  [[nodiscard]] uint64_t bus_address(uint64_t offset) const;
  [[nodiscard]] uint64_t page_size() const { return uint64_t{1} << page_shift_; }
  void check(uint64_t size, bool writes) const;
  // Entries of a queue, which cross no page.
  [[nodiscard]] Block read(uint64_t offset, size_t size) const {
    return card_->dma_read(bus_address(offset), size);
  }
  void write(uint64_t offset, const Block& block) const {
    card_->dma_write(bus_address(offset), block.bytes);
  }
  // Sets the top bit of each entry's last byte, as the card does when it takes a ring over.
  void claim(uint32_t entries, size_t stride) const;

 private:
  Function* card_;
  const PageList* memory_;
  const Table* table_;
  uint64_t first_;
  unsigned page_shift_;
};

}  // namespace rdmapmd::model::mellanox
