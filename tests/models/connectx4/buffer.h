// The host memory that an object names: a list of pages, or a doorbell record.
#pragma once

#include "models/connectx4/command.h"
#include "models/mellanox/icm.h"
#include "support/list.h"

namespace rdmapmd::model::connectx4 {

class Buffer;

// All the buffers of an HCA, which the driver must keep mapped.
struct HostMemory {
  [[nodiscard]] bool overlaps(Extent extent) const;

  Function& card;
  mutable List<Buffer> buffers{};
};

struct PageList {
  // For a queue, whose addresses end a command's input. Its page size counts from 4 KiB, and its offset is in
  // 64ths of a page.
  static PageList of_queue(const Input& list, uint32_t log_page_size, uint32_t page_offset);

  std::vector<uint64_t> addresses;
  unsigned shift;
  uint64_t offset;
};

class Buffer : public ListNode<Buffer> {
 public:
  Buffer(HostMemory& memory, PageList pages, uint64_t size, bool writes);

  [[nodiscard]] uint64_t address(uint64_t offset) const;
  // These take one entry of a queue, which does not cross a page.
  [[nodiscard]] Extent extent(uint64_t offset, size_t size) const { return {address(offset), size}; }
  [[nodiscard]] Block read(uint64_t offset, size_t size) const {
    return card.dma_read(address(offset), size);
  }
  // Whether `accepts` holds for the last byte of every entry.
  [[nodiscard]] bool all_end_with(size_t stride, bool (*accepts)(uint8_t)) const;
  // Watches only the start of a queue, because every barrier compares all watched memory.
  [[nodiscard]] mellanox::Watch watch(uint64_t offset, uint64_t size) const;
  [[nodiscard]] bool overlaps(Extent extent) const;

  Function& card;

 private:
  PageList pages_;
  uint64_t size_;
  uint64_t lowest_ = UINT64_MAX, highest_ = 0;
};

// One word of a doorbell record.
class DoorbellRecord {
 public:
  DoorbellRecord(HostMemory& memory, uint64_t address);

  [[nodiscard]] uint32_t read() const { return word_.read(0, 4)[{0, 4}]; }
  [[nodiscard]] Extent extent() const { return word_.extent(0, 4); }
  void require_zero() const { require(read() == 0, "the doorbell record of a new queue is not 0"); }

 private:
  Buffer word_;
  mellanox::Watch watch_;
};

}  // namespace rdmapmd::model::connectx4
