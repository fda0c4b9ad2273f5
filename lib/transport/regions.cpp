#include "transport/regions.h"

#include <sys/mman.h>

#include <bit>
#include <numeric>

namespace rdmapmd::transport {
namespace {

uint32_t take_at_random(std::vector<uint32_t>& numbers, uint32_t random) {
  std::swap(numbers[random % numbers.size()], numbers.back());
  const uint32_t taken = numbers.back();
  numbers.pop_back();
  return taken;
}

}  // namespace

RegionTable::RegionTable(std::function<uint32_t()> random)
    : unused_blocks_(config::kMaxRegions / kBlockSlots),
      random_(std::move(random)),
      holes_(static_cast<Hole*>(reserve_zeros(config::kMaxRegions * sizeof(Hole)))) {
  std::iota(unused_blocks_.begin(), unused_blocks_.end(), 0U);
}

RegionTable::~RegionTable() { munmap(holes_, config::kMaxRegions * sizeof(Hole)); }

void RegionTable::add_block() {
  // Room for every slot that can come back, so that remove() allocates nothing.
  free_slots_.reserve(std::bit_ceil(config::kMaxRegions - (unused_blocks_.size() - 1) * kBlockSlots));
  const uint32_t block = take_at_random(unused_blocks_, random_());
  const uint32_t first = block * kBlockSlots;
  if (mprotect(&entries_[first], kBlockSlots * sizeof(Entry), PROT_READ | PROT_WRITE) != 0 ||
      mprotect(&holes_[first], kBlockSlots * sizeof(Hole), PROT_READ | PROT_WRITE) != 0) {
    unused_blocks_.push_back(block);
    throw std::bad_alloc();
  }
  for (uint32_t slot = first; slot != first + kBlockSlots; ++slot) free_slots_.push_back(slot);
}

// Blocks and slots are drawn at random too, so that a key does not follow from the keys before it.
uint32_t RegionTable::draw_key() {
  while (free_slots_.size() < kSpareSlots && !unused_blocks_.empty()) add_block();
  const uint32_t slot = take_at_random(free_slots_, random_());
  uint32_t key = 0;
  // Programs take 0 for "no key".
  while (key == 0) key = (random_() & ~(kSlotMask << kSlotShift)) | slot << kSlotShift;
  return key;
}

uint32_t RegionTable::add(const Region& region) {
  const uint32_t key = draw_key();
  restore(key, region);
  return key;
}

void RegionTable::suspend(uint32_t key) { entries_[slot_of(key)].key = 0; }

void RegionTable::restore(uint32_t key, const Region& region) {
  entries_[slot_of(key)].region = region;
  entries_[slot_of(key)].key = (holes_[slot_of(key)].end != 0 ? kRegionWithHole : kRegion) | key;
}

void RegionTable::remove(uint32_t key) {
  suspend(key);
  fill_hole(key);
  release_parent(entries_[slot_of(key)]);
  free_slots_.push_back(slot_of(key));
}

}  // namespace rdmapmd::transport
