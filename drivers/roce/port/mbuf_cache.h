#pragma once

#include "roce/mbufs.h"
#include "support/prefetch.h"
#include "transport/connection.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// A FIFO of raw mbufs for transmission. They are allocated ahead of their use, so there is time to prefetch
// them.
class MbufCache : NonMovable {
 public:
  explicit MbufCache(rte_mempool& pool) : pool_(pool) {}
  ~MbufCache() { rte_mempool_put_bulk(&pool_, reinterpret_cast<void**>(&mbufs_[first_]), end_ - first_); }

  [[nodiscard]] bool empty() const { return first_ == end_; }

  rte_mbuf* const* take(uint32_t count) { return &mbufs_[std::exchange(first_, first_ + count)]; }

  // Returns true if it then holds a full batch. It stalls on cache misses, so call it after the frames have
  // left.
  bool refill() {
    const uint32_t held = end_ - first_;
    if (held == kTarget) return true;
    if (first_ + kTarget >= mbufs_.size()) {
      std::copy_n(&mbufs_[std::exchange(first_, 0)], held, mbufs_.begin());
      end_ = held;
    }
    if (rte_mempool_get_bulk(&pool_, reinterpret_cast<void**>(&mbufs_[end_]), kTarget - held) != 0)
      return false;
    end_ = first_ + kTarget;
    const auto next = std::span(mbufs_).subspan(first_, wire::kPrefetchFrames);
    for (rte_mbuf* mbuf : next.last(std::min<size_t>(kTarget - held, next.size()))) {
      rte_prefetch0(mbuf);
      prefetch_for_writing(default_data_of(mbuf));
      prefetch_for_writing(default_data_of(mbuf) + kCacheLine);
    }
    return true;
  }

 private:
  static constexpr uint32_t kTarget = transport::Batch::kCapacity;

  rte_mempool& pool_;
  uint32_t first_ = 0, end_ = 0;
  std::array<rte_mbuf*, size_t{4} * kTarget> mbufs_{};
};

}  // namespace rdmapmd::roce
