// The two rings of a QP, and the writing of segments.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "mlx4/base/translation.h"

namespace rdmapmd::mlx4 {

struct Shape {
  [[nodiscard]] size_t size() const { return size_t{entries} * stride; }
  [[nodiscard]] uint8_t code() const {
    return entries == 0 ? 0
                        : static_cast<uint8_t>(log2_of(entries) << 3 | log2_of(stride / sizeof(DataSegment)));
  }

  uint32_t entries, stride;
};

// Fills the `room` segments of a receive. An empty part is left out, since a length of 0 means 2 GiB.
inline void write_scatter_list(uint8_t* place, uint32_t room, const ibv_recv_wr& wr) {
  auto* segment = &view<DataSegment>(place);
  const DataSegment* const end = segment + room;
  for (const ibv_sge& part : std::span(wr.sg_list, static_cast<uint32_t>(wr.num_sge)))
    if (part.length != 0) *segment++ = {part.length, part.lkey, part.addr};
  if (segment != end) *segment = {0, DataSegment::kEndOfList, 0};
}

// The length goes last: until then the card, which reads ahead, ignores the chunk.
inline uint8_t* write_pointer(uint8_t* place, const ibv_sge& part) {
  auto& segment = view<DataSegment>(place);
  segment.key = part.lkey;
  segment.address = part.addr;
  publish(segment.length, part.length != 0 ? part.length : DataSegment::kInline);
  return place + sizeof segment;
}

// Less than a chunk, as two pieces that may overlap. A call of memcpy would cost more than the copy.
inline void copy_short(uint8_t* to, const uint8_t* from, size_t size) {
  const auto both_ends = [=](size_t piece) {
    std::memcpy(to, from, piece);
    std::memcpy(to + size - piece, from + size - piece, piece);
  };
  if (size >= 32)
    both_ends(32);
  else if (size >= 16)
    both_ends(16);
  else if (size >= 8)
    both_ends(8);
  else if (size >= 4)
    both_ends(4);
  else
    both_ends(1), to[size / 2] = from[size / 2];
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

class SendRing {
 public:
  // The card reads 2 KiB and one entry ahead, and must find nothing stale there.
  static constexpr uint32_t headroom(uint32_t stride) { return 2048 / stride + 1; }
  static Shape shape_for(uint32_t requests, uint32_t size) {
    const uint32_t stride = std::bit_ceil(std::max(size, kChunk));
    return {std::bit_ceil(requests + headroom(stride)), stride};
  }

  SendRing(uint8_t* memory, Shape own_shape)
      : shape(own_shape), memory_(memory), capacity_(shape.entries - headroom(shape.stride)) {
    clear();
  }

  void clear();
  void limit_to(uint32_t requests) { capacity_ = std::min(capacity_, requests); }
  [[nodiscard]] uint32_t room() const { return capacity_ - (head - tail); }
  [[nodiscard]] uint32_t slot(uint32_t index) const { return index & (shape.entries - 1); }
  [[nodiscard]] uint8_t* at(uint32_t index) const { return memory_ + size_t{slot(index)} * shape.stride; }

  // Gives the card the entry, all of whose other words are written.
  void hand_over(uint32_t index, SendOpcode opcode) const {
    publish(view<ControlSegment>(at(index)).owner_and_opcode,
            ((index & shape.entries) != 0 ? 1U << 31 : 0) | static_cast<uint32_t>(opcode));
  }
  void advance() {
    if (shape.stride != kChunk) stamp(head - capacity_);
    ++head;
  }
  // A completion names its request by 16 bits, and ends those before it too. Returns the request's slot.
  uint32_t complete(uint16_t index) {
    tail += static_cast<uint16_t>(index - tail);
    return slot(tail++);
  }

  const Shape shape;
  uint32_t head = 0, tail = 0;

 private:
  void stamp(uint32_t index) const {
    uint8_t* entry = at(index);
    view<Be32>(entry + kChunk) = UINT32_MAX;
    if (shape.stride == 2 * kChunk) return;
    const size_t size = (view<ControlSegment>(entry).size & 0x3f) * sizeof(DataSegment);
    for (size_t offset = size_t{2} * kChunk; offset < size; offset += kChunk)
      view<Be32>(entry + offset) = UINT32_MAX;
  }

  uint8_t* memory_;
  uint32_t capacity_;
};

inline void SendRing::clear() {
  head = tail = 0;
  for (uint32_t index = 0; index < shape.entries; ++index) {
    view<ControlSegment>(at(index)) = {.owner_and_opcode = 1U << 31,
                                       .size = std::min(shape.stride / 16, 0x3fU)};
    if (shape.stride != kChunk) stamp(index);
  }
}

class ReceiveRing {
 public:
  ReceiveRing(uint8_t* memory, Shape own_shape) : shape(own_shape), memory_(memory), ids_(shape.entries) {}

  [[nodiscard]] uint32_t max_sge() const { return shape.stride / uint32_t{sizeof(DataSegment)}; }
  [[nodiscard]] uint32_t waiting() const { return head - tail; }

  void post(const ibv_recv_wr& wr) {
    const size_t slot = head++ & (shape.entries - 1);
    ids_[slot] = wr.wr_id;
    write_scatter_list(memory_ + slot * shape.stride, max_sge(), wr);
  }
  // Returns the id of the oldest.
  uint64_t complete() { return ids_[tail++ & (shape.entries - 1)]; }

  const Shape shape;
  uint32_t head = 0, tail = 0;

 private:
  uint8_t* memory_;
  std::vector<uint64_t> ids_;
};

}  // namespace rdmapmd::mlx4
