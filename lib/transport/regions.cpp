#include "transport/regions.h"

#include <numeric>

namespace rdmapmd::transport {

RegionTable::RegionTable(std::pmr::memory_resource& memory, std::function<uint32_t()> random,
                         ForeignKeys* foreign)
    : entries_(config::kMaxRegions, &memory),
      free_slots_(config::kMaxRegions),
      random_(std::move(random)),
      foreign_(foreign) {
  std::iota(free_slots_.begin(), free_slots_.end(), 0U);
}

// The slot is drawn at random too, so that no bit of a key follows from the keys before it.
uint32_t RegionTable::draw_key() {
  std::swap(free_slots_[random_() % free_slots_.size()], free_slots_.back());
  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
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
  entries_[slot_of(key)].key = kRegion | key;
}

void RegionTable::remove(uint32_t key) {
  suspend(key);
  release_parent(entries_[slot_of(key)]);
  free_slots_.push_back(slot_of(key));
}

bool RegionTable::scatter_parts(PdId pd, const ibv_sge* sge, uint32_t offset, const uint8_t* from,
                                uint32_t size) const {
  return walk(pd, sge, offset, size, IBV_ACCESS_LOCAL_WRITE, [&from](std::span<uint8_t> to) {
    std::memcpy(to.data(), from, to.size());
    from += to.size();
  });
}

int RegionTable::gather(PdId pd, const ibv_sge* sge, uint32_t offset, uint32_t size,
                        std::span<const uint8_t>* pieces) const {
  int count = 0;
  return walk(pd, sge, offset, size, 0, [&](std::span<uint8_t> part) { pieces[count++] = part; }) ? count
                                                                                                  : -1;
}

}  // namespace rdmapmd::transport
