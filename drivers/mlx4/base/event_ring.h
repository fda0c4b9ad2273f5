#pragma once

#include "mlx4/base/translation.h"

namespace rdmapmd::mlx4 {

// An event queue. One thread at a time uses it, but any may ask whether it has an event.
class EventRing : Pinned {
 public:
  EventRing(Hca& hca, uint64_t least_entries, unsigned vector);

  [[nodiscard]] uint32_t number() const { return static_cast<uint32_t>(number_.start()); }
  [[nodiscard]] bool has_event() const {
    return has_arrived(next().owner, consumed_.load(std::memory_order_relaxed), entries_);
  }

  template <class Take>
  void drain(Take take) {
    if (!has_event()) return;
    do {
      take(next());
      ++consumed_;
    } while (has_event());
    armed_ = false;
    ring(0);
  }

  // Asks for one interrupt.
  void arm() {
    if (!std::exchange(armed_, true)) ring(1U << 31);
  }

 private:
  [[nodiscard]] const Eqe& next() const {
    return view<Eqe>(ring_.data() +
                     (consumed_.load(std::memory_order_relaxed) & (entries_ - 1)) * sizeof(Eqe));
  }
  void ring(uint32_t request) {
    doorbells_.write(pci::Register32{number() / 4 * Hca::kUarSize + 0x800 + number() % 4 * size_t{8}},
                     request | (consumed_ & 0xffffff));
  }

  pci::Bar& doorbells_;
  uint32_t entries_;
  std::atomic<uint32_t> consumed_ = 0;
  bool armed_ = true;
  Number number_;
  Ring ring_;
  Lease lease_;
};

inline EventRing::EventRing(Hca& hca, uint64_t least_entries, unsigned vector)
    : doorbells_(hca.doorbells),
      entries_(static_cast<uint32_t>(std::bit_ceil(least_entries))),
      number_(hca.eqs),
      ring_(hca, entries_ * sizeof(Eqe)),
      lease_(hca.commands, {Opcode::SW2HW_EQ, number()},
             bytes_of(EqContext{.flags = EqContext::kArmed,
                                .log_entries = log2_of(entries_),
                                .vector = static_cast<uint8_t>(vector),
                                .placement = ring_.placement()}),
             {Opcode::HW2SW_EQ, number(), kNoAnswer}) {}

}  // namespace rdmapmd::mlx4
