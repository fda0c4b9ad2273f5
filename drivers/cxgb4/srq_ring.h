#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "cxgb4/base/entries.h"

namespace rdmapmd::cxgb4 {

// The books of an SRQ. The card fills its slots in turn and can pass over none, but receives complete in any
// order. While a slot behind the oldest is done, new receives are parked, and the card sees none of them.
class SrqRing {
 public:
  // `entries` is a power of two, and one more than it holds.
  explicit SrqRing(uint32_t entries) : slots_(entries), parked_(entries), mask_(entries - 1) {}

  [[nodiscard]] uint32_t capacity() const { return mask_; }
  [[nodiscard]] uint32_t room() const { return mask_ - (next_ - oldest_ - holes_) - parked_count_; }
  [[nodiscard]] bool parks() const { return holes_ != 0; }
  [[nodiscard]] bool is_outstanding(uint32_t slot) const {
    return slot <= mask_ && slots_[slot].state == State::outstanding;
  }
  // It has completed, and keeps its slot until release().
  void report(uint32_t slot) { slots_[slot].state = State::reported; }

  // These two need room. The caller of the first gives the receive to the card.
  void occupy(uint64_t id) { slots_[next_++ & mask_] = {id, State::outstanding}; }
  void park(const ibv_recv_wr& wr) {
    Parked& parked = parked_[parked_count_++];
    parked.id = wr.wr_id;
    parked.count = wr.num_sge;
    std::copy_n(wr.sg_list, wr.num_sge, parked.parts.begin());
  }

  // Returns the id of a slot that is not free. If that closes the last hole, `give` gets each parked receive,
  // for the card, and then `ring` is called.
  template <class Give, class Ring>
  uint64_t release(uint32_t slot, Give give, Ring ring) {
    const uint64_t id = slots_[slot].id;
    slots_[slot].state = State::free;
    if (holes_ == 0 && slot == (oldest_ & mask_)) [[likely]]
      ++oldest_;
    else
      close_holes(give, ring);
    return id;
  }

  template <class Visit>
  void for_each_id(Visit visit) const {
    for (const Slot& slot : slots_)
      if (slot.state != State::free) visit(slot.id);
    for (uint32_t i = 0; i < parked_count_; ++i) visit(parked_[i].id);
  }

 private:
  enum class State : uint8_t { free, outstanding, reported };
  struct Slot {
    uint64_t id;
    State state;
  };

  struct Parked {
    uint64_t id;
    int count;
    std::array<ibv_sge, kMostParts> parts;
  };

  template <class Give, class Ring>
  [[gnu::noinline]] void close_holes(Give give, Ring ring) {
    for (++holes_; holes_ != 0 && slots_[oldest_ & mask_].state == State::free; --holes_) ++oldest_;
    if (holes_ != 0 || parked_count_ == 0) return;
    for (Parked& parked : std::span(parked_).first(std::exchange(parked_count_, 0))) {
      occupy(parked.id);
      give(ibv_recv_wr{parked.id, nullptr, parked.parts.data(), parked.count});
    }
    ring();
  }

  std::vector<Slot> slots_;
  std::vector<Parked> parked_;
  uint32_t mask_, oldest_ = 0, next_ = 0, holes_ = 0, parked_count_ = 0;
};

}  // namespace rdmapmd::cxgb4
