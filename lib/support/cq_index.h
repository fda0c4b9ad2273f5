// Finds the CQEs of one QP or XRC SRQ without a scan of the whole CQ, to remove them on reset or destruction.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace rdmapmd {

// A hash table from an owner (a QP or an XRC SRQ) to the positions of its CQEs. The data path does not
// maintain it. A search first adds the CQEs that have arrived since the last search, so each CQE is added
// once at most.
//
// A position is the number of CQEs since the CQ was created. A link holds the low 32 bits of a position. It
// ends its chain unless it leads to an older CQE that is still in the CQ.
class CqIndex {
 public:
  static constexpr uint64_t kNoOwner = UINT64_MAX;

  // `entries` is the CQ's capacity. Throws std::bad_alloc.
  explicit CqIndex(size_t entries)
      : mask_(std::bit_ceil(entries) - 1),
        newest_(mask_ / 4 + 1),
        older_(std::make_unique_for_overwrite<uint32_t[]>(mask_ + 1)) {}

  // Empties the index. Call this when CQEs have moved. `head` is the position of the oldest CQE.
  void clear(uint64_t head) {
    std::ranges::fill(newest_, static_cast<uint32_t>(head - 1));
    indexed_ = head;
  }

  // Calls `remove` with each position in [head, tail) that `owner_at` says is `owner`'s, the newest first.
  // From then on `owner_at` must give kNoOwner for that position.
  template <class OwnerAt, class Remove>
  void extract(uint64_t owner, uint64_t head, uint64_t tail, OwnerAt owner_at, Remove remove) {
    for (indexed_ = std::max(indexed_, head); indexed_ < tail; ++indexed_)
      older_[indexed_ & mask_] =
          std::exchange(bucket_of(owner_at(indexed_)), static_cast<uint32_t>(indexed_));
    uint32_t* link = &bucket_of(owner);
    for (uint64_t newer = tail;;) {
      const uint64_t position = head + static_cast<uint32_t>(*link - head);
      if (position >= newer) return;
      newer = position;
      if (owner_at(position) == owner) {
        *link = older_[position & mask_];
        remove(position);
      } else {
        link = &older_[position & mask_];
      }
    }
  }

 private:
  uint32_t& bucket_of(uint64_t owner) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return newest_[(owner * kGoldenRatio >> 32) & (newest_.size() - 1)];
  }

  size_t mask_;
  uint64_t indexed_ = 0;
  std::vector<uint32_t> newest_;       // for each bucket, its newest CQE
  std::unique_ptr<uint32_t[]> older_;  // for each CQE, the next older one in its bucket
};

}  // namespace rdmapmd
