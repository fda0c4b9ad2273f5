// Regions whose memory is no longer all there.
#include "transport/regions.h"

namespace rdmapmd::transport {
namespace {

void raise_to(std::atomic<uintptr_t>& bound, uintptr_t least) {
  for (uintptr_t seen = bound; seen < least && !bound.compare_exchange_weak(seen, least);) {
  }
}

// Returns `bytes`, so that the caller need not keep it.
RDMAPMD_MAY_FAULT uint8_t* read_ends(uint8_t* bytes, uint64_t length) {
  const volatile uint8_t* source = bytes;
  [[maybe_unused]] const uint8_t first = source[0], last = source[length - 1];
  return bytes;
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

[[gnu::noinline]] uint8_t* RegionTable::around_hole(PdId pd, uint32_t key, uint64_t iova, uint64_t length,
                                                    unsigned access) const {
  const Entry& entry = entries_[slot_of(key)];
  if (entry.key != (kRegionWithHole | key)) return nullptr;
  return unless_unreadable(unless_in_hole(key, locate(entry.region, pd, iova, length, access), length),
                           length, access);
}

[[gnu::noinline]] uint8_t* RegionTable::translate_unusual(PdId pd, uint32_t qp, uint32_t key, uint64_t iova,
                                                          uint64_t length, unsigned access) const {
  if (uint8_t* of_region = around_hole(pd, key, iova, length, access)) return of_region;
  uint8_t* bytes = through_window(pd, qp, key, iova, length, access);
  if (bytes == nullptr) return nullptr;
  return unless_unreadable(unless_in_hole(entries_[slot_of(key)].parent_key, bytes, length), length, access);
}

// A packet's payload lies in two pages at most.
[[gnu::noinline]] uint8_t* RegionTable::probe(uint8_t* bytes, uint64_t length) noexcept {
  if (bytes == nullptr || length == 0) return bytes;
  return without_fault([&] { bytes = opaque(read_ends)(bytes, length); }) ? bytes : nullptr;
}

}  // namespace rdmapmd::transport
