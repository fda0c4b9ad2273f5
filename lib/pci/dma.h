// The addresses by which a device knows memory.
#pragma once

#include <optional>

#include "pci/device.h"
#include "support/range_pool.h"

struct rte_memseg_list;

namespace rdmapmd::pci {

// Any thread may use it.
class DmaSpace : NonMovable {
  struct Span;

 public:
  // While it lives, the memory is pinned, and lies unbroken at address(). EAL's memory is mapped once,
  // however many of these cover it. Any other gets a range of its own. Throws Failure.
  class Mapping : NonMovable {
   public:
    Mapping(DmaSpace& space, void* memory, size_t size, bool writable = true);
    ~Mapping();

    [[nodiscard]] uint64_t address() const { return address_; }
    // The memory is unbroken, so its pages can be as large as address() and `alias` agree. Throws Failure.
    [[nodiscard]] unsigned page_shift_as(uint64_t alias, unsigned most) const;

   private:
    DmaSpace& space_;
    std::optional<RangePool::Range> own_range_;
    std::vector<std::shared_ptr<Span>> spans_;
    uint64_t address_;
  };

  explicit DmaSpace(Device& owner);

  Device& device;

 private:
  std::shared_ptr<Span> share(uint64_t address, uintptr_t memory, size_t size);
  uint64_t window_of(const rte_memseg_list& list);

  std::mutex mutex_;
  RangePool addresses_{"IOMMU addresses"};
  uint32_t mappings_left_;
  std::map<const rte_memseg_list*, RangePool::Range> windows_;
  std::map<uint64_t, std::weak_ptr<Span>> shared_;
};

// Zeroed memory from EAL, on the device's NUMA node. Throws std::bad_alloc or Failure.
class DmaBuffer : NonMovable {
 public:
  static constexpr size_t kPage = 4096;

  // The size is rounded up to the alignment.
  DmaBuffer(DmaSpace& space, size_t size, size_t alignment = kPage);

  [[nodiscard]] uint8_t* data() const { return memory_.get(); }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] uint64_t address() const { return mapping_.address(); }

 private:
  size_t size_;
  std::unique_ptr<uint8_t, void (*)(void*)> memory_;
  DmaSpace::Mapping mapping_;
};

}  // namespace rdmapmd::pci
