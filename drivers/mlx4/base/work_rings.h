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

// Writes the parts as inline segments, none of which crosses a chunk. Returns where the next segment goes.
uint8_t* write_inline(uint8_t* place, std::span<const ibv_sge> parts);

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
    if (shape.stride != kChunk) stamp(head + shape.entries - capacity_);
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
    const size_t size = (view<ControlSegment>(entry).size & 0x3f) * sizeof(DataSegment);
    for (size_t offset = kChunk; offset < size; offset += kChunk) view<Be32>(entry + offset) = UINT32_MAX;
  }

  uint8_t* memory_;
  uint32_t capacity_;
};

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
