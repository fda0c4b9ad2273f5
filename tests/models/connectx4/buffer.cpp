#include "models/connectx4/buffer.h"

namespace rdmapmd::model::connectx4 {

bool HostMemory::overlaps(Extent extent) const {
  bool found = false;
  buffers.for_each([&](const Buffer& buffer) { found = found || buffer.overlaps(extent); });
  return found;
}

PageList PageList::of_queue(const Input& list, uint32_t log_page_size, uint32_t page_offset) {
  PageList pages{{}, 12 + log_page_size, uint64_t{page_offset} << (6 + log_page_size)};
  for (size_t at = 0; at + 8 <= list.size(); at += 8) pages.addresses.push_back(list.wide({at, 8}));
  return pages;
}

Buffer::Buffer(HostMemory& memory, PageList pages, uint64_t size, bool writes)
    : card(memory.card), pages_(std::move(pages)), size_(size) {
  const uint64_t page_size = uint64_t{1} << pages_.shift;
  const uint64_t needed = size == 0 ? 0 : ((pages_.offset + size - 1) >> pages_.shift) + 1;
  require(pages_.addresses.size() >= needed, "{} bytes need {} pages, and {} are listed", size, needed,
          pages_.addresses.size());
  for (uint64_t at = 0, next = 0; at < size; at = next) {
    next = std::min(size, at + page_size - (pages_.offset + at) % page_size);
    const uint64_t page = pages_.addresses[(pages_.offset + at) >> pages_.shift];
    require(page % page_size == 0, "page {:#x} is not aligned to its size of {:#x}", page, page_size);
    card.locate(address(at), writes);
    card.locate(address(next - 1), writes);
    lowest_ = std::min(lowest_, address(at));
    highest_ = std::max(highest_, address(next - 1));
  }
  memory.buffers.push_back(*this);
}

uint64_t Buffer::address(uint64_t offset) const {
  const uint64_t at = pages_.offset + offset;
  return pages_.addresses.at(at >> pages_.shift) + at % (uint64_t{1} << pages_.shift);
}

bool Buffer::all_end_with(size_t stride, bool (*accepts)(uint8_t)) const {
  for (uint64_t end = stride; end <= size_; end += stride)
    if (!accepts(*card.locate(address(end - 1), false))) return false;
  return true;
}

mellanox::Watch Buffer::watch(uint64_t offset, uint64_t size) const {
  constexpr uint64_t kWatched = 2048;
  return {card, extent(offset, std::min({size, kWatched, kPage - address(offset) % kPage}))};
}

bool Buffer::overlaps(Extent extent) const {
  const uint64_t page_size = uint64_t{1} << pages_.shift, end = extent.address + extent.size;
  if (highest_ < extent.address || lowest_ >= end) return false;
  for (uint64_t at = 0, next = 0; at < size_; at = next) {
    next = std::min(size_, at + page_size - (pages_.offset + at) % page_size);
    if (address(at) < end && address(next - 1) >= extent.address) return true;
  }
  return false;
}

DoorbellRecord::DoorbellRecord(HostMemory& memory, uint64_t address)
    : word_(memory, {{address / kPage * kPage}, 12, address % kPage}, 4, false) {
  require(address % 4 == 0, "the doorbell record at {:#x} is not aligned", address);
  watch_ = word_.watch(0, 4);
}

}  // namespace rdmapmd::model::connectx4
