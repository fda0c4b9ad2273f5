#pragma once

#include "common/mellanox/base/translation.h"

namespace rdmapmd::mellanox {

// An event queue. One thread at a time uses it, but any may ask whether it has an event.
class EventRing : NonMovable {
 public:
  EventRing(Hca& hca, uint64_t least_entries, unsigned vector)
      : hca_(hca),
        entries_(static_cast<uint32_t>(std::bit_ceil(least_entries))),
        pass_bit_(hca.pass_bit(entries_)),
        number_(hca.eqs),
        ring_(make_ring_for_card(hca, entries_, sizeof(Eqe))),
        lease_(hca.hand_over(EqTerms{number(), entries_, *ring_, vector})) {}

  [[nodiscard]] uint32_t number() const { return static_cast<uint32_t>(number_.start()); }
  [[nodiscard]] bool has_event() const {
    const uint32_t index = consumed_.load(std::memory_order_relaxed);
    return has_arrived(at(index).owner, index, pass_bit_);
  }

  template <class Take>
  void drain(Take take) {
    if (!has_event()) return;
    do {
      take(at(consumed_));
      if (pass_bit_ == 0) give_back(at(consumed_).owner);
      ++consumed_;
    } while (has_event());
    armed_ = false;
    hca_.ring_eq(number(), consumed_, false);
  }

  // Asks for one interrupt.
  void arm() {
    if (!std::exchange(armed_, true)) hca_.ring_eq(number(), consumed_, true);
  }

 private:
  [[nodiscard]] Eqe& at(uint32_t index) const {
    return view<Eqe>(ring_->data() + (index & (entries_ - 1)) * sizeof(Eqe));
  }

  Hca& hca_;
  uint32_t entries_, pass_bit_;
  std::atomic<uint32_t> consumed_ = 0;
  bool armed_ = true;
  Number number_;
  std::unique_ptr<Ring> ring_;
  Lease lease_;
};

}  // namespace rdmapmd::mellanox
