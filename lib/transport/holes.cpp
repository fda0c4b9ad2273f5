// Regions whose memory is no longer all there.
#include "transport/regions.h"

namespace rdmapmd::transport {
namespace {

void raise_to(std::atomic<uintptr_t>& bound, uintptr_t least) {
  for (uintptr_t seen = bound; seen < least && !bound.compare_exchange_weak(seen, least);) {
  }
}

}  // namespace

void RegionTable::punch(uint32_t key, uintptr_t begin, uintptr_t end) {
  Hole& hole = holes_[slot_of(key)];
  raise_to(hole.inverted_begin, ~begin);
  raise_to(hole.end, end);
  uint64_t whole = kRegion | key;
  entries_[slot_of(key)].key.compare_exchange_strong(whole, kRegionWithHole | key);
}

void RegionTable::fill_hole(uint32_t key) {
  if (Hole& hole = holes_[slot_of(key)]; hole.end != 0) hole.inverted_begin = hole.end = 0;
  uint64_t with_hole = kRegionWithHole | key;
  entries_[slot_of(key)].key.compare_exchange_strong(with_hole, kRegion | key);
}

uint8_t* RegionTable::unless_in_hole(uint32_t key, uint8_t* bytes, uint64_t length) const {
  const Hole& hole = holes_[slot_of(key)];
  const auto begin = reinterpret_cast<uintptr_t>(bytes);
  return begin < hole.end && begin + length > ~hole.inverted_begin ? nullptr : bytes;
}

uint8_t* RegionTable::translate_miss(PdId pd, std::optional<uint32_t> peer_of, uint32_t key, uint64_t iova,
                                     uint64_t length, unsigned access) const {
  const Entry& entry = entries_[slot_of(key)];
  uint8_t* bytes = nullptr;
  if (entry.key == (kRegionWithHole | key))
    bytes = unless_in_hole(key, locate(entry.region, pd, iova, length, access), length);
  else if (uint8_t* in_window = peer_of ? through_window(pd, *peer_of, key, iova, length, access) : nullptr)
    bytes = unless_in_hole(entry.parent_key, in_window, length);
  return unless_unreadable(bytes, length, access);
}

}  // namespace rdmapmd::transport
