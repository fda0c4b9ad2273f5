// DMA memory, and the IOVAs by which a device addresses it.
#pragma once

#include <optional>

#include "pci/device.h"
#include "support/range_pool.h"

struct rte_memseg_list;

namespace rdmapmd::pci {

// The IOVA space of one device. Any thread may use it.
class DmaSpace : NonMovable {
  struct IommuMapping;

 public:
  // Keeps memory pinned and IOVA-contiguous at address(). EAL's memory is mapped in the IOMMU only once,
  // however many Mappings cover it. Other memory gets an IOVA range of its own. Throws Failure.
  class Mapping : NonMovable {
   public:
    Mapping(DmaSpace& space, void* memory, size_t size, bool writable = true);
    ~Mapping();

    [[nodiscard]] uint64_t address() const { return address_; }
    // The log2 of the largest page size, up to `max_shift`, for an MR that starts at `mr_iova`. The mapping
    // is contiguous, so the only limit is how many low bits address() and `mr_iova` share. Throws Failure.
    [[nodiscard]] unsigned page_shift_as(uint64_t mr_iova, unsigned max_shift) const;

   private:
    DmaSpace& space_;
    std::optional<RangePool::Range> own_range_;
    std::vector<std::shared_ptr<IommuMapping>> iommu_mappings_;
    uint64_t address_;
  };

  explicit DmaSpace(Device& owner);

  Device& device;

 private:
  // Returns the IOMMU mapping of one EAL page, which it makes if there is none.
  std::shared_ptr<IommuMapping> share(uint64_t address, uintptr_t memory, size_t size);
  // The first IOVA of the range that is reserved for a memseg list.
  uint64_t window_of(const rte_memseg_list& list);

  std::mutex mutex_;
  RangePool iovas_{"IOVAs"};
  uint32_t mappings_left_;
  std::map<const rte_memseg_list*, RangePool::Range> windows_;
  std::map<uint64_t, std::weak_ptr<IommuMapping>> shared_;  // by IOVA
};

// Zeroed EAL memory on the device's NUMA node, mapped for DMA. Throws std::bad_alloc or Failure.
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
