// The two work queues of a QP, and helpers that write WQEs.
#pragma once

#include <infiniband/verbs.h>

#include <cstring>
#include <span>
#include <vector>

#include "common/mellanox/descriptors.h"

namespace rdmapmd::mellanox {

// The size of a work queue. Both numbers are powers of two, but a QP without an RQ has zeros.
struct WqSize {
  [[nodiscard]] size_t size() const { return size_t{entries} * stride; }

  uint32_t entries, stride;
};

// Writes a receive's SGEs into a WQE with `room` data segments. It skips empty SGEs, since a byte count of 0
// means 2 GiB.
inline void write_scatter_list(uint8_t* pos, uint32_t room, const ibv_recv_wr& wr) {
  auto* segment = &view<DataSegment>(pos);
  const DataSegment* const end = segment + room;
  for (const ibv_sge& sge : std::span(wr.sg_list, static_cast<uint32_t>(wr.num_sge)))
    if (sge.length != 0) *segment++ = {sge.length, sge.lkey, sge.addr};
  if (segment != end) *segment = {0, DataSegment::kInvalidLkey, 0};
}

// Copies 1 to 64 bytes, as two pieces that may overlap. A call to memcpy would cost more than the copy.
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

// The WQEs of an SQ. `head` counts those posted and `tail` those completed, and both run freely. mlx5's WQEs
// vary in size, so it uses only the counts, and finds a WQE by other means than at().
struct SendRing {
  [[nodiscard]] uint32_t free_wqes() const { return capacity - (head - tail); }
  [[nodiscard]] uint32_t slot(uint32_t index) const { return index & (wq_size.entries - 1); }
  [[nodiscard]] uint8_t* at(uint32_t index) const { return memory + size_t{slot(index)} * wq_size.stride; }
  // Completes the WQE at `index`, and the unsignaled ones before it. Returns false if it is not outstanding.
  [[nodiscard]] bool complete(uint32_t index) {
    const uint32_t before = slot(index - tail);
    if (before >= head - tail) [[unlikely]]
      return false;
    tail += before + 1;
    return true;
  }

  uint8_t* memory;
  WqSize wq_size;
  uint32_t capacity;
  uint32_t head = 0, tail = 0;
};

// The WQEs of an RQ, and their wr_ids. They complete in order.
class ReceiveRing {
 public:
  ReceiveRing() = default;
  // Each WQE has `header` bytes before its scatter list.
  ReceiveRing(uint8_t* memory, WqSize size, uint32_t header, Be32& doorbell_record)
      : wq_size(size),
        max_sge(wq_size.entries == 0 ? 0 : (wq_size.stride - header) / uint32_t{sizeof(DataSegment)}),
        scatter_lists_(memory + header),
        doorbell_record_(&doorbell_record),
        wr_ids_(wq_size.entries) {}

  [[nodiscard]] uint32_t outstanding() const { return head - tail; }

  void post(const ibv_recv_wr& wr) {
    const size_t slot = head++ & (wq_size.entries - 1);
    wr_ids_[slot] = wr.wr_id;
    write_scatter_list(scatter_lists_ + slot * wq_size.stride, max_sge, wr);
  }
  // Tells the HCA of the posted WQEs.
  void update_db() { publish(*doorbell_record_, head & 0xffff); }
  // Completes the oldest WQE, which must exist, and returns its wr_id.
  uint64_t complete() { return wr_ids_[tail++ & (wq_size.entries - 1)]; }

  WqSize wq_size{};
  uint32_t max_sge = 0;
  uint32_t head = 0, tail = 0;

 private:
  uint8_t* scatter_lists_ = nullptr;
  Be32* doorbell_record_ = nullptr;
  std::vector<uint64_t> wr_ids_;
};

}  // namespace rdmapmd::mellanox
