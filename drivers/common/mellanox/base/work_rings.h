// The two rings of a QP, and the writing of segments.
#pragma once

#include <infiniband/verbs.h>

#include <cstring>
#include <span>
#include <vector>

#include "common/mellanox/base/entries.h"

namespace rdmapmd::mellanox {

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

// 1 to 64 bytes, as two pieces that may overlap. A call of memcpy would cost more than the copy.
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

struct SendRing {
  [[nodiscard]] uint32_t room() const { return capacity - (head - tail); }
  [[nodiscard]] uint32_t slot(uint32_t index) const { return index & (shape.entries - 1); }
  [[nodiscard]] uint8_t* at(uint32_t index) const { return memory + size_t{slot(index)} * shape.stride; }
  // A completion ends the requests before its own too. False if that is not outstanding.
  [[nodiscard]] bool complete(uint32_t index) {
    const uint32_t before = slot(index - tail);
    if (before >= head - tail) [[unlikely]]
      return false;
    tail += before + 1;
    return true;
  }

  uint8_t* memory;
  Shape shape;
  uint32_t capacity;
  uint32_t head = 0, tail = 0;
};

class ReceiveRing {
 public:
  // Each entry has `header` bytes before its scatter list.
  ReceiveRing(uint8_t* memory, Shape own_shape, uint32_t header)
      : shape(own_shape),
        max_sge(shape.entries == 0 ? 0 : (shape.stride - header) / uint32_t{sizeof(DataSegment)}),
        lists_(memory + header),
        ids_(shape.entries) {}

  [[nodiscard]] uint32_t waiting() const { return head - tail; }

  void post(const ibv_recv_wr& wr) {
    const size_t slot = head++ & (shape.entries - 1);
    ids_[slot] = wr.wr_id;
    write_scatter_list(lists_ + slot * shape.stride, max_sge, wr);
  }
  // Returns the id of the oldest, which must exist.
  uint64_t complete() { return ids_[tail++ & (shape.entries - 1)]; }

  const Shape shape;
  const uint32_t max_sge;
  uint32_t head = 0, tail = 0;

 private:
  uint8_t* lists_;
  std::vector<uint64_t> ids_;
};

}  // namespace rdmapmd::mellanox
