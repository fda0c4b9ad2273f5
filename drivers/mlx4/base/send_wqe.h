// Writes send WQEs in an order that is safe while the HCA prefetches the SQ.
#pragma once

#include "common/mellanox/work_queues.h"
#include "mlx4/base/descriptors.h"

namespace rdmapmd::mlx4 {

// The HCA prefetches in chunks of this size, and takes a chunk as valid unless its first word is 0xffffffff.
inline constexpr uint32_t kPrefetchChunk = 64;

// The byte count is written last, because it may be the word that makes a chunk valid (set_data_seg). An
// empty SGE becomes an empty inline segment, since a byte count of 0 means 2 GiB.
inline uint8_t* write_data_segment(uint8_t* pos, const ibv_sge& sge) {
  auto& segment = view<DataSegment>(pos);
  segment.lkey = sge.lkey;
  segment.address = sge.addr;
  publish(segment.byte_count, sge.length != 0 ? sge.length : DataSegment::kInline);
  return pos + sizeof segment;
}

// Writes the header of an inline segment whose `size` bytes are in place. Returns the segment's end.
inline uint8_t* close_inline_segment(uint8_t* pos, size_t size) {
  publish(view<Be32>(pos), DataSegment::kInline | static_cast<uint32_t>(size));
  return pos + ((sizeof(Be32) + size + 15) & ~size_t{15});
}

// Writes inline segments at `offset` in a WQE, split so that none crosses a chunk. Returns their end.
[[gnu::always_inline]] inline uint8_t* write_inline(uint8_t* wqe, size_t offset,
                                                    std::span<const uint8_t> data) {
  constexpr size_t kFull = kPrefetchChunk - sizeof(Be32);
  uint8_t* pos = wqe + offset;
  // The first segment is outside the loop, so that both copies have a constant size.
  if (const size_t room = kFull - offset % kPrefetchChunk; data.size() > room) {
    std::memcpy(pos + sizeof(Be32), data.data(), room);
    pos = close_inline_segment(pos, room);
    for (data = data.subspan(room); data.size() > kFull; data = data.subspan(kFull)) {
      std::memcpy(pos + sizeof(Be32), data.data(), kFull);
      pos = close_inline_segment(pos, kFull);
    }
  }
  if (data.empty()) return pos;
  copy_short(pos + sizeof(Be32), data.data(), data.size());
  return close_inline_segment(pos, data.size());
}

// The offset at which write_inline() ends.
inline size_t inline_end(size_t offset, size_t size) {
  constexpr size_t kFull = kPrefetchChunk - sizeof(Be32);
  const size_t segments = size == 0 ? 0 : (offset % kPrefetchChunk + size + kFull - 1) / kFull;
  return (offset + size + segments * sizeof(Be32) + 15) & ~size_t{15};
}

// Passes a WQE to the HCA by writing its owner bit and opcode. All its other words must be written.
inline void set_hw_owned(const SendRing& ring, uint32_t index, SendOpcode opcode) {
  publish(view<ControlSegment>(ring.at(index)).owner_opcode,
          ((index & ring.wq_size.entries) != 0 ? 1U << 31 : 0) | static_cast<uint32_t>(opcode));
}

// Invalidates each chunk of an old WQE but the first, which the owner bit covers (stamp_send_wqe).
inline void stamp_wqe(const SendRing& ring, uint32_t index) {
  if (ring.wq_size.stride == kPrefetchChunk) return;
  uint8_t* wqe = ring.at(index);
  view<Be32>(wqe + kPrefetchChunk) = UINT32_MAX;
  if (ring.wq_size.stride == 2 * kPrefetchChunk) return;
  const size_t size = (view<ControlSegment>(wqe).fence_size & 0x3f) * sizeof(DataSegment);
  for (size_t offset = size_t{2} * kPrefetchChunk; offset < size; offset += kPrefetchChunk)
    view<Be32>(wqe + offset) = UINT32_MAX;
}

// Counts a WQE as posted, and stamps the one that now comes within reach of the prefetcher.
inline void advance_head(SendRing& ring) {
  stamp_wqe(ring, ring.head - ring.capacity);
  ++ring.head;
}

}  // namespace rdmapmd::mlx4
