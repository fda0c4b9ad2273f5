#include "models/mellanox/memory.h"

#include <algorithm>

namespace rdmapmd::model::mellanox {

void PageList::map(Command& command, bool placed) {
  require(command.modifier != 0 && command.modifier <= kPage / 16, "it names {} runs", command.modifier);
  const Block list = card_.dma_read(command.in, 16 * size_t{command.modifier});
  for (size_t at = 0; at < list.bytes.size(); at += 16) {
    const Run run{list.wide({at + 8, 8}) & -kPage, kPage << list[{at + 8, 8, 0, 5}]};
    const uint64_t start = placed ? list.wide({at, 8}) : pages() * kPage;
    require(run.address % run.size == 0 && start % kPage == 0, "the run at {:#x} is not aligned to its size",
            run.address);
    const auto next = runs_.lower_bound(start + run.size);
    require(next == runs_.begin() || std::prev(next)->first + std::prev(next)->second.size <= start,
            "{:#x} is mapped already", start);
    // Linux lets InfiniHost only read the pages of doorbell records. Tables are checked when they are used.
    card_.locate(run.address, !placed);
    card_.locate(run.address + run.size - 1, !placed);
    runs_[start] = run;
  }
}

void PageList::unmap(uint64_t start, uint64_t pages) {
  require(runs_.contains(start), "no run starts at {:#x}", start);
  runs_.erase(runs_.find(start), runs_.lower_bound(start + pages * kPage));
}

uint64_t PageList::pages() const {
  uint64_t bytes = 0;
  for (const auto& [start, run] : runs_) bytes += run.size;
  return bytes / kPage;
}

bool PageList::holds(uint64_t address, size_t size) const {
  return std::ranges::any_of(runs_, [=](const auto& each) {
    return each.second.address < address + size && address < each.second.address + each.second.size;
  });
}

uint64_t PageList::bus_address(uint64_t own_address, std::string_view what) const {
  if (auto run = runs_.upper_bound(own_address); run != runs_.begin())
    if (const uint64_t offset = own_address - (--run)->first; offset < run->second.size)
      return run->second.address + offset;
  throw Refusal(Status::context_memory, "the context memory of the {} table is not mapped at {:#x}", what,
                own_address);
}

void Table::check(const PageList& memory, uint64_t index) const {
  if (index < reserved || index >= entries)
    throw Refusal(Status::bad_index, "{} {} is outside {} to {}", name, index, reserved, entries - 1);
  memory.check_writable(base + index * entry_size, name);
}

Translation::Translation(Function& card, const PageList& memory, const Table& table, uint64_t first_entry,
                         unsigned page_shift)
    : card_(&card),
      memory_(&memory),
      table_(&table),
      first_(first_entry / kMttBytes),
      page_shift_(page_shift) {
  require(first_entry % kMttBytes == 0 && page_shift >= 12 && page_shift <= 31,
          "the translation has entry {:#x} and page shift {}", first_entry, page_shift);
}

uint64_t Translation::bus_address(uint64_t offset) const {
  const uint64_t index = first_ + (offset >> page_shift_);
  table_->check(*memory_, index);
  const uint64_t entry =
      card_->dma_read(memory_->bus_address(table_->base + index * kMttBytes, "MTT"), 8).wide({0, 8});
  require(entry % page_size() == 1, "MTT entry {} is {:#x}: it is not present, or not aligned", index, entry);
  return entry - 1 + offset % page_size();
}

void Translation::check(uint64_t size, bool writes) const {
  for (uint64_t offset = 0; offset < size; offset += kPage) card_->locate(bus_address(offset), writes);
}

void Translation::claim(uint32_t entries, size_t stride) const {
  for (uint64_t offset = 0; offset < entries * stride; offset += kPage) {
    uint8_t* page = card_->locate(bus_address(offset), true);
    for (size_t end = stride; end <= std::min(kPage, entries * stride); end += stride) page[end - 1] = 0x80;
  }
}

}  // namespace rdmapmd::model::mellanox
