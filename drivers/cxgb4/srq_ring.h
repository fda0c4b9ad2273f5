#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "cxgb4/base/wqe.h"

namespace rdmapmd::cxgb4 {

// The software state of an SRQ's slots. The card fills the slots in ring order and cannot skip one, but
// receives complete in any order. A slot that is freed before an older one is a hole. While there is a hole,
// new receives are parked: the driver keeps them from the card. Linux calls the holes ooo_count, and the
// parked receives pending WRs (c4iw_post_srq_recv, post_pending_srq_wrs).
class SrqRing {
 public:
  // `entries` is a power of two. The ring holds one receive less.
  explicit SrqRing(uint32_t entries) : slots_(entries), parked_(entries), mask_(entries - 1) {}

  [[nodiscard]] uint32_t capacity() const { return mask_; }
  [[nodiscard]] uint32_t room() const { return mask_ - (next_ - oldest_ - holes_) - parked_count_; }
  [[nodiscard]] bool parks() const { return holes_ != 0; }
  [[nodiscard]] bool is_outstanding(uint32_t slot) const {
    return slot <= mask_ && slots_[slot].state == State::outstanding;
  }
  // Marks a receive as completed. It keeps its slot until release().
  void report(uint32_t slot) { slots_[slot].state = State::reported; }

  // These two require room(). After occupy(), the caller writes the WQE.
  void occupy(uint64_t wr_id) { slots_[next_++ & mask_] = {wr_id, State::outstanding}; }
  void park(const ibv_recv_wr& wr) {
    Parked& parked = parked_[parked_count_++];
    parked.wr_id = wr.wr_id;
    parked.count = wr.num_sge;
    std::copy_n(wr.sg_list, wr.num_sge, parked.sges.begin());
  }

  // Frees a slot that is in use, and returns its wr_id. If that closes the last hole, `write_wqe` is called
  // for each parked receive, and then `ring` to ring the doorbell.
  template <class WriteWqe, class Ring>
  uint64_t release(uint32_t slot, WriteWqe write_wqe, Ring ring) {
    const uint64_t wr_id = slots_[slot].wr_id;
    slots_[slot].state = State::free;
    if (holes_ == 0 && slot == (oldest_ & mask_)) [[likely]]
      ++oldest_;
    else
      close_holes(write_wqe, ring);
    return wr_id;
  }

  template <class Visit>
  void for_each_wr_id(Visit visit) const {
    for (const Slot& slot : slots_)
      if (slot.state != State::free) visit(slot.wr_id);
    for (uint32_t i = 0; i < parked_count_; ++i) visit(parked_[i].wr_id);
  }

 private:
  enum class State : uint8_t { free, outstanding, reported };
  struct Slot {
    uint64_t wr_id;
    State state;
  };

  struct Parked {
    uint64_t wr_id;
    int count;
    std::array<ibv_sge, kMaxSges> sges;
  };

  template <class WriteWqe, class Ring>
  [[gnu::noinline]] void close_holes(WriteWqe write_wqe, Ring ring) {
    for (++holes_; holes_ != 0 && slots_[oldest_ & mask_].state == State::free; --holes_) ++oldest_;
    if (holes_ != 0 || parked_count_ == 0) return;
    for (Parked& parked : std::span(parked_).first(std::exchange(parked_count_, 0))) {
      occupy(parked.wr_id);
      write_wqe(ibv_recv_wr{parked.wr_id, nullptr, parked.sges.data(), parked.count});
    }
    ring();
  }

  std::vector<Slot> slots_;
  std::vector<Parked> parked_;
  uint32_t mask_, oldest_ = 0, next_ = 0, holes_ = 0, parked_count_ = 0;
};

}  // namespace rdmapmd::cxgb4
