#include "models/mellanox/icm.h"

#include <algorithm>

namespace rdmapmd::model::mellanox {

void IcmMap::map(Command& command, bool has_virtual_addresses, const std::function<bool(Extent)>& is_lent) {
  require(command.in_modifier != 0 && command.in_modifier <= kPage / 16, "it lists {} chunks",
          command.in_modifier);
  const Block list = card_.dma_read(command.in_param, 16 * size_t{command.in_modifier});
  for (size_t at = 0; at < list.bytes.size(); at += 16) {
    const Chunk chunk{list.wide({at + 8, 8}) & -kPage, kPage << list[{at + 8, 8, 0, 5}]};
    const uint64_t start = has_virtual_addresses ? list.wide({at, 8}) : pages() * kPage;
    require(chunk.address % chunk.size == 0 && start % kPage == 0,
            "the chunk at {:#x} is not aligned to its size", chunk.address);
    const auto next = chunks_.lower_bound(start + chunk.size);
    require(next == chunks_.begin() || std::prev(next)->first + std::prev(next)->second.size <= start,
            "{:#x} is mapped already", start);
    require(!is_lent({chunk.address, chunk.size}), "the memory at {:#x} is lent twice", chunk.address);
    // Linux maps InfiniHost's doorbell record pages read-only, so ICM is checked for writing only when a
    // table entry is used.
    card_.locate(chunk.address, !has_virtual_addresses);
    card_.locate(chunk.address + chunk.size - 1, !has_virtual_addresses);
    chunks_[start] = chunk;
  }
}

// Linux's mthca driver unmaps 256 KiB even for a smaller table. It later unmaps the neighbouring tables in
// that range again, so the model allows that.
void IcmMap::unmap(uint64_t start, uint64_t pages) {
  require(chunks_.contains(start) || covered_.erase(start) != 0, "no chunk starts at {:#x}", start);
  const auto end = chunks_.lower_bound(start + pages * kPage);
  for (auto chunk = chunks_.lower_bound(start); chunk != end; chunk = chunks_.erase(chunk))
    if (chunk->first != start) covered_.insert(chunk->first);
}

uint64_t IcmMap::pages() const {
  uint64_t bytes = 0;
  for (const auto& [start, chunk] : chunks_) bytes += chunk.size;
  return bytes / kPage;
}

bool IcmMap::holds(uint64_t address, size_t size) const {
  return std::ranges::any_of(chunks_, [=](const auto& each) {
    return each.second.address < address + size && address < each.second.address + each.second.size;
  });
}

uint64_t IcmMap::bus_address(uint64_t icm_address, std::string_view what) const {
  if (auto chunk = chunks_.upper_bound(icm_address); chunk != chunks_.begin())
    if (const uint64_t offset = icm_address - (--chunk)->first; offset < chunk->second.size)
      return chunk->second.address + offset;
  throw CommandError(Status::icm_error, "the ICM of the {} table is not mapped at {:#x}", what, icm_address);
}

void IcmTable::check(const IcmMap& icm, uint64_t index) const {
  if (index < reserved || index >= entries)
    throw CommandError(Status::bad_index, "{} {} is outside {} to {}", name, index, reserved, entries - 1);
  icm.check_writable(base + index * entry_size, name);
}

Watch::Watch(Function& card, Extent extent)
    : forget_(nullptr, [&card, extent](void* /*nothing*/) { card.forget(extent); }) {
  card.watch(extent);
}

MttRange::MttRange(Function& card, const IcmMap& icm, const IcmTable& table, uint64_t first_entry,
                   unsigned page_shift)
    : card_(&card), icm_map_(&icm), table_(&table), first_(first_entry / kMttBytes), page_shift_(page_shift) {
  require(first_entry % kMttBytes == 0 && page_shift >= 12 && page_shift <= 31,
          "the MTT range has offset {:#x} and page shift {}", first_entry, page_shift);
}

uint64_t MttRange::bus_address(uint64_t offset) const {
  const uint64_t index = first_ + (offset >> page_shift_);
  table_->check(*icm_map_, index);
  const uint64_t entry =
      card_->dma_read(icm_map_->bus_address(table_->base + index * kMttBytes, "MTT"), 8).wide({0, 8});
  require(entry % page_size() == 1, "MTT entry {} is {:#x}: it is not present, or not aligned", index, entry);
  return entry - 1 + offset % page_size();
}

void MttRange::check(uint64_t size, bool writes) const {
  for (uint64_t offset = 0; offset < size; offset += kPage) card_->locate(bus_address(offset), writes);
}

Watch MttRange::watch(uint64_t offset, uint64_t size) const {
  constexpr uint64_t kWatched = 2048;
  if (size == 0) return {};
  return {*card_, extent(offset, std::min({size, kWatched, kPage - offset % kPage}))};
}

void MttRange::set_owner_bits(uint32_t entries, size_t stride) const {
  for (uint64_t offset = 0; offset < entries * stride; offset += kPage) {
    uint8_t* page = card_->locate(bus_address(offset), true);
    for (size_t end = stride; end <= std::min(kPage, entries * stride); end += stride) page[end - 1] = 0x80;
  }
}

}  // namespace rdmapmd::model::mellanox
