#include "pci/dma.h"

#include <rte_malloc.h>
#include <rte_memory.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "support/file.h"

namespace rdmapmd::pci {
namespace {

// Addresses that agree with the memory's own up to this let the IOMMU and the device use large pages.
constexpr uint64_t kLargePage = 2 << 20;

const rte_memseg_list* eal_list_of(void* memory, size_t size) {
  const rte_memseg_list* list = rte_mem_virt2memseg_list(memory);
  if (list == nullptr || list->external != 0) return nullptr;
  return size <= list->len - RTE_PTR_DIFF(memory, list->base_va) ? list : nullptr;
}

// For a read-only mapping, Linux 6.1 and earlier pin whichever page a read finds, such as the shared zero
// page. The program's first write would then go to a copy that the device never sees, so the copy is made
// now. Shared memory has no such copies, and a write fault would dirty its file.
void break_copy_on_write(uintptr_t first, uintptr_t last) {
  std::ifstream maps("/proc/self/maps");
  checked(maps ? 0 : -1, "read /proc/self/maps");
  maps.imbue(std::locale::classic());
  uintptr_t start = 0, end = 0;
  char dash = 0;
  for (std::string rights; maps >> std::hex >> start >> dash >> end >> rights && start < last;) {
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    if (end <= first || rights[1] != 'w' || rights[3] != 'p') continue;
    start = std::max(start, first);
    checked(madvise(reinterpret_cast<void*>(start), std::min(end, last) - start, MADV_POPULATE_WRITE),
            "fault in the memory of a read-only region");
  }
}

uint8_t* allocate(size_t size, size_t alignment, int socket) {
  void* memory = rte_zmalloc_socket("rdmapmd", size, static_cast<unsigned>(alignment), socket);
  if (memory == nullptr) throw std::bad_alloc();
  return static_cast<uint8_t*>(memory);
}

}  // namespace

// One of the IOMMU's mappings. It is made and destroyed under the mutex.
struct DmaSpace::Span : NonMovable {
  Span(DmaSpace& owner, uint64_t at, uintptr_t memory, size_t length, bool writable)
      : space(owner), address(at), size(length) {
    if (space.mappings_left_ == 0)
      throw Failure(ENOMEM,
                    "VFIO allows no more mappings: register fewer regions or EAL's memory, or raise "
                    "/sys/module/vfio_iommu_type1/parameters/dma_entry_limit");
    space.device.map(address, reinterpret_cast<void*>(memory), size, writable);
    --space.mappings_left_;
  }

  ~Span() {
    space.device.unmap(address, size);
    space.shared_.erase(address);
    ++space.mappings_left_;
  }

  DmaSpace& space;
  uint64_t address;
  size_t size;
};

DmaSpace::DmaSpace(Device& owner) : device(owner) {
  const IommuLimits limits = device.iommu_limits();
  mappings_left_ = limits.mappings;
  // A stray zero should fault.
  for (const auto& [start, end] : limits.ranges) addresses_.add(std::max(start, kLargePage), end);
}

// Each list of EAL's pages has a window as large as itself, so that a run of its pages is a run of addresses.
uint64_t DmaSpace::window_of(const rte_memseg_list& list) {
  const auto base = reinterpret_cast<uintptr_t>(list.base_va);
  return windows_.try_emplace(&list, addresses_, list.len, std::max(list.page_sz, kLargePage), base)
      .first->second.start();
}

std::shared_ptr<DmaSpace::Span> DmaSpace::share(uint64_t address, uintptr_t memory, size_t size) {
  if (const auto found = shared_.find(address); found != shared_.end()) return found->second.lock();
  auto span = std::make_shared<Span>(*this, address, memory, size, true);
  shared_[address] = span;
  return span;
}

DmaSpace::Mapping::Mapping(DmaSpace& space, void* memory, size_t size, bool writable) : space_(space) {
  const std::scoped_lock lock(space.mutex_);
  const auto start = reinterpret_cast<uintptr_t>(memory);
  std::vector<std::shared_ptr<Span>> spans;
  if (const rte_memseg_list* list = eal_list_of(memory, size)) {
    const auto base = reinterpret_cast<uintptr_t>(list->base_va);
    const uint64_t window = space.window_of(*list);
    const uint64_t step = std::max(list->page_sz, kLargePage);
    for (uint64_t at = (start - base) / step * step; base + at < start + size; at += step)
      spans.push_back(space.share(window + at, base + at, std::min(step, list->len - at)));
    address_ = window + (start - base);
  } else {
    const auto page = static_cast<uintptr_t>(getpagesize());
    const uintptr_t first = start & -page;
    const size_t length = ((start + size + page - 1) & -page) - first;
    if (!writable) break_copy_on_write(first, first + length);
    own_range_.emplace(space.addresses_, length, length >= kLargePage ? kLargePage : page, first);
    spans.push_back(std::make_shared<Span>(space, own_range_->start(), first, length, writable));
    address_ = own_range_->start() + (start - first);
  }
  spans_ = std::move(spans);
}

unsigned DmaSpace::Mapping::page_shift_as(uint64_t alias, unsigned most) const {
  const auto shift = static_cast<unsigned>(std::countr_zero((alias ^ address_) | uint64_t{1} << most));
  if (shift >= 12) return shift;
  throw Failure(EINVAL,
                "the memory cannot be known as {:#x}: a card needs both addresses at one offset in a page",
                alias);
}

DmaSpace::Mapping::~Mapping() {
  const std::scoped_lock lock(space_.mutex_);
  spans_.clear();
}

DmaBuffer::DmaBuffer(DmaSpace& space, size_t size, size_t alignment)
    : size_((size + alignment - 1) & -alignment),
      memory_(allocate(size_, alignment, space.device.socket()), rte_free),
      mapping_(space, data(), size_) {}

}  // namespace rdmapmd::pci
