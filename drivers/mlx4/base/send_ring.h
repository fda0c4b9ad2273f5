// How requests are put into a ring that the card reads ahead in.
#pragma once

#include "common/mellanox/base/work_rings.h"
#include "mlx4/base/entries.h"

namespace rdmapmd::mlx4 {

// The card reads ahead in pieces of this size, and trusts each whose first word is not all ones.
inline constexpr uint32_t kChunk = 64;

// The length goes last: until then the card, which reads ahead, ignores the chunk.
inline uint8_t* write_pointer(uint8_t* place, const ibv_sge& part) {
  auto& segment = view<DataSegment>(place);
  segment.key = part.lkey;
  segment.address = part.addr;
  publish(segment.length, part.length != 0 ? part.length : DataSegment::kInline);
  return place + sizeof segment;
}

inline uint8_t* close_inline_segment(uint8_t* place, size_t size) {
  publish(view<Be32>(place), DataSegment::kInline | static_cast<uint32_t>(size));
  return place + ((sizeof(Be32) + size + 15) & ~size_t{15});
}

// Writes inline segments from `offset` of an entry on. None crosses a chunk. Returns where the next segment
// goes.
[[gnu::always_inline]] inline uint8_t* write_inline(uint8_t* entry, size_t offset,
                                                    std::span<const uint8_t> data) {
  constexpr size_t kFull = kChunk - sizeof(Be32);
  uint8_t* place = entry + offset;
  // Apart from the loop, so that both copy a constant size.
  if (const size_t room = kFull - offset % kChunk; data.size() > room) {
    std::memcpy(place + sizeof(Be32), data.data(), room);
    place = close_inline_segment(place, room);
    for (data = data.subspan(room); data.size() > kFull; data = data.subspan(kFull)) {
      std::memcpy(place + sizeof(Be32), data.data(), kFull);
      place = close_inline_segment(place, kFull);
    }
  }
  if (data.empty()) return place;
  copy_short(place + sizeof(Be32), data.data(), data.size());
  return close_inline_segment(place, data.size());
}

// Gives the card the entry, all of whose other words are written.
inline void hand_over(const SendRing& ring, uint32_t index, SendOpcode opcode) {
  publish(view<ControlSegment>(ring.at(index)).owner_and_opcode,
          ((index & ring.shape.entries) != 0 ? 1U << 31 : 0) | static_cast<uint32_t>(opcode));
}

// Makes the card ignore all of an entry's chunks but the first, which has the owner's bit.
inline void stamp(const SendRing& ring, uint32_t index) {
  if (ring.shape.stride == kChunk) return;
  uint8_t* entry = ring.at(index);
  view<Be32>(entry + kChunk) = UINT32_MAX;
  if (ring.shape.stride == 2 * kChunk) return;
  const size_t size = (view<ControlSegment>(entry).size & 0x3f) * sizeof(DataSegment);
  for (size_t offset = size_t{2} * kChunk; offset < size; offset += kChunk)
    view<Be32>(entry + offset) = UINT32_MAX;
}

inline void advance(SendRing& ring) {
  stamp(ring, ring.head - ring.capacity);
  ++ring.head;
}

}  // namespace rdmapmd::mlx4
