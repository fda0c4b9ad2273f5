#pragma once

#include "roce/mbufs.h"
#include "support/prefetch.h"
#include "transport/connection.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// Raw mbufs that are claimed ahead of their use and used in order, so that there is time to prefetch them.
class Spares : NonMovable {
 public:
  explicit Spares(rte_mempool& pool) : pool_(pool) {}
  ~Spares() { rte_mempool_put_bulk(&pool_, reinterpret_cast<void**>(&mbufs_[first_]), end_ - first_); }

  [[nodiscard]] bool empty() const { return first_ == end_; }

  rte_mbuf* const* take(uint32_t count) { return &mbufs_[std::exchange(first_, first_ + count)]; }

  // True if there are enough for a batch. Call it after the frames have left, since it waits for memory.
  bool restock() {
    const uint32_t held = end_ - first_;
    if (held == kStock) return true;
    if (first_ + kStock >= mbufs_.size()) {
      std::copy_n(&mbufs_[std::exchange(first_, 0)], held, mbufs_.begin());
      end_ = held;
    }
    if (rte_mempool_get_bulk(&pool_, reinterpret_cast<void**>(&mbufs_[end_]), kStock - held) != 0)
      return false;
    end_ = first_ + kStock;
    const auto next = std::span(mbufs_).subspan(first_, wire::kPrefetchFrames);
    for (rte_mbuf* mbuf : next.last(std::min<size_t>(kStock - held, next.size()))) {
      rte_prefetch0(mbuf);
      prefetch_for_writing(usual_frame_of(mbuf));
      prefetch_for_writing(usual_frame_of(mbuf) + kCacheLine);
    }
    return true;
  }

 private:
  static constexpr uint32_t kStock = transport::Batch::kCapacity;

  rte_mempool& pool_;
  uint32_t first_ = 0, end_ = 0;
  std::array<rte_mbuf*, size_t{4} * kStock> mbufs_{};
};

}  // namespace rdmapmd::roce
