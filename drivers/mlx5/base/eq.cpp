#include "mlx5/base/eq.h"

namespace rdmapmd::mlx5 {

Eq::Eq(Hca& hca, const Uar& uar, uint64_t min_entries, uint32_t vector, uint64_t events)
    : uar_(uar),
      entries_(
          static_cast<uint32_t>(std::min<uint64_t>(std::bit_ceil(min_entries), hca.caps.max_eq_entries))),
      memory_(hca.dma, entries_ * sizeof(Eqe)),
      object_(create(hca, vector, events)) {}

Object Eq::create(Hca& hca, uint32_t vector, uint64_t events) {
  constexpr uint32_t kEqc = 0x80;
  constexpr Field log_eq_size{0x63, 5}, uar_page{0x68, 24}, intr{0xb4, 12}, event_bitmask{0x2c0, 64};
  for (uint32_t index = 0; index < entries_; ++index) eqe_at(index).owner = 1;
  Mailbox<0x110> input(Op::CREATE_EQ);
  input.set_in(kEqc, {{log_eq_size, log2_of(entries_)}, {uar_page, uar_.number}, {intr, vector}});
  return {hca.commands, input.set(event_bitmask, events), Op::DESTROY_EQ,
          memory_.pages(entries_ * sizeof(Eqe))};
}

}  // namespace rdmapmd::mlx5
