#pragma once

#include "common/mellanox/hcr/mr.h"

namespace rdmapmd::mellanox {

// An event queue (EQ), which the HCA owns from SW2HW_EQ to HW2SW_EQ. One thread at a time uses it, but any
// thread may call has_eqe().
class Eq : NonMovable {
 public:
  Eq(Hca& hca, uint64_t min_entries, unsigned vector)
      : hca_(hca),
        entries_(static_cast<uint32_t>(std::bit_ceil(min_entries))),
        wrap_bit_(hca.wrap_bit(entries_)),
        number_(hca.eqs),
        buffer_(make_hw_owned_buffer(hca, entries_, sizeof(Eqe))),
        hw_owned_(hca.sw2hw(EqAttr{number(), entries_, *buffer_, vector})) {}

  [[nodiscard]] uint32_t number() const { return static_cast<uint32_t>(number_.start()); }
  [[nodiscard]] bool has_eqe() const {
    const uint32_t index = consumer_index_.load(std::memory_order_relaxed);
    return is_sw_owned(eqe_at(index).owner, index, wrap_bit_);
  }

  // Passes each new EQE to `handle`, and then gives the HCA the new consumer index.
  template <class Handle>
  void drain(Handle handle) {
    if (!has_eqe()) return;
    do {
      handle(eqe_at(consumer_index_));
      if (wrap_bit_ == 0) return_to_hw(eqe_at(consumer_index_).owner);
      ++consumer_index_;
    } while (has_eqe());
    armed_ = false;
    hca_.set_eq_ci(number(), consumer_index_, false);
  }

  // Requests one interrupt, at the next EQE.
  void arm() {
    if (!std::exchange(armed_, true)) hca_.set_eq_ci(number(), consumer_index_, true);
  }

 private:
  [[nodiscard]] Eqe& eqe_at(uint32_t index) const {
    return view<Eqe>(buffer_->data() + (index & (entries_ - 1)) * sizeof(Eqe));
  }

  Hca& hca_;
  uint32_t entries_, wrap_bit_;
  std::atomic<uint32_t> consumer_index_ = 0;
  bool armed_ = true;
  ResourceId number_;
  std::unique_ptr<QueueBuffer> buffer_;
  ScopedCommand hw_owned_;
};

}  // namespace rdmapmd::mellanox
