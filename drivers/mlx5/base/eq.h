#pragma once

#include "mlx5/base/hca.h"

namespace rdmapmd::mlx5 {

// struct mlx5_eqe, with the fields of each type of event that the driver takes.
struct Eqe {
  // The CQN, QPN or SRQN.
  [[nodiscard]] uint32_t number() const {
    return (type == EqeType::cq_error ? first_word : last_word) & 0xffffff;
  }
  // A page request's function ID and page count.
  [[nodiscard]] uint32_t function() const { return first_word & 0xffff; }
  [[nodiscard]] int32_t pages() const { return static_cast<int32_t>(uint32_t{second_word}); }

  uint8_t reserved0;
  EqeType type;
  Reserved<30> reserved1;
  Be32 first_word, second_word;
  Reserved<16> reserved2;
  Be32 last_word;
  Reserved<3> reserved3;
  uint8_t owner;
};
static_assert(sizeof(Eqe) == 64);

// An event queue (create_map_eq). One thread at a time uses it, but any thread may call has_eqe().
class Eq : NonMovable {
 public:
  // `events` is the mask of the EqeTypes to receive. Completion events need no bit: each CQ's context names
  // its EQ.
  Eq(Hca& hca, const Uar& uar, uint64_t min_entries, uint32_t vector, uint64_t events);

  [[nodiscard]] uint32_t number() const { return object_.number & 0xff; }
  // The meaning of the owner bit flips each time the queue wraps.
  [[nodiscard]] bool has_eqe() const {
    const uint32_t index = consumer_index_.load(std::memory_order_relaxed);
    if (((static_cast<const volatile uint8_t&>(eqe_at(index).owner) & 1) != 0) != ((index & entries_) != 0))
      return false;
    pci::observe_from_device();
    return true;
  }

  // Passes each new EQE to `handle`, and then gives the HCA the new consumer index.
  template <class Handle>
  void drain(Handle handle) {
    if (!has_eqe()) return;
    do {
      handle(eqe_at(consumer_index_));
      ++consumer_index_;
    } while (has_eqe());
    armed_ = false;
    ring(kUpdateDoorbell);
  }

  // Requests one interrupt, at the next EQE.
  void arm() {
    if (!std::exchange(armed_, true)) ring(kArmDoorbell);
  }

 private:
  static constexpr size_t kArmDoorbell = 0x40, kUpdateDoorbell = 0x48;

  [[nodiscard]] Eqe& eqe_at(uint32_t index) const {
    return view<Eqe>(memory_.data() + (index & (entries_ - 1)) * sizeof(Eqe));
  }
  void ring(size_t doorbell) const { uar_.write32(doorbell, number() << 24 | (consumer_index_ & 0xffffff)); }
  Object create(Hca& hca, uint32_t vector, uint64_t events);

  const Uar& uar_;
  const uint32_t entries_;
  std::atomic<uint32_t> consumer_index_ = 0;
  bool armed_ = false;
  QueueMemory memory_;
  const Object object_;
};

}  // namespace rdmapmd::mlx5
