#pragma once

#include "mlx5/base/cqe.h"
#include "mlx5/base/eq.h"

namespace rdmapmd::mlx5 {

// A CQ of 64-byte CQEs (mlx5_ib_create_cq).
class HwCq final : public mellanox::HwCq {
 public:
  HwCq(Hca& hca, uint32_t min_entries, const Uar& uar, const Eq& eq);

  [[nodiscard]] uint32_t number() const override { return object_.number; }
  [[nodiscard]] bool has_cqe(uint64_t index) const override {
    return is_sw_owned(view<Cqe>(cqe_at(index)), static_cast<uint32_t>(index), entries_);
  }
  void arm(bool solicited_only, uint32_t skipped) override;

  // Calls `handle(raw_cqe, i)` for up to `max` CQEs, and then updates the consumer index. `handle` returns
  // false for a CQE that matches no posted WQE, which fails the device. Returns the number of CQEs handled.
  template <class Handle>
  size_t poll(size_t max, Handle handle) {
    if (saw_bad_cqe_) [[unlikely]]
      return 0;
    if (holes_ != 0) [[unlikely]]
      return drain_with_holes(max, handle);
    // Local copies stay in registers. Members would be loaded again after each store that `handle` makes.
    const uint8_t* const first = memory_->data();
    const uint32_t entries = entries_;
    size_t count = 0;
    for (uint32_t index = consumer_index(); count < max; ++index, ++count) {
      const uint8_t* const cqe = first + (index & (entries - 1)) * sizeof(Cqe);
      if (!is_sw_owned(view<Cqe>(cqe), index, entries)) break;
      if (!handle(cqe, count)) [[unlikely]] {
        fail_on_bad_cqe();
        break;
      }
    }
    if (count != 0) discard(static_cast<uint32_t>(count));
    return count;
  }

 private:
  // The meaning of the owner bit flips each time the queue wraps.
  static bool is_sw_owned(const Cqe& cqe, uint32_t index, uint32_t entries) {
    const uint8_t op_own = static_cast<const volatile uint8_t&>(cqe.op_own);
    if (((op_own & 1) != 0) != ((index & entries) != 0) || op_own >= Cqe::kInvalid << 4) return false;
    pci::observe_from_device();
    return true;
  }

  [[nodiscard]] uint8_t* cqe_at(uint64_t index) const override {
    return memory_->data() + (index & (entries_ - 1)) * sizeof(Cqe);
  }
  [[nodiscard]] DecodedCqe decode(uint64_t index) const override;
  void move_cqe(uint64_t from, uint64_t to) override { copy_cqe(from, *memory_, entries_, to); }
  void discard(uint32_t count) override {
    pci::observe_from_device();
    consumer_index_ += count;
    publish(db_record_.first(), consumer_index() & 0xffffff);
  }
  void switch_buffer(uint32_t entries) override;

  void copy_cqe(uint64_t from, const QueueMemory& memory, uint32_t entries, uint64_t to) const;
  Object create(const Eq& eq);

  Hca& hca_;
  const Uar& uar_;
  std::unique_ptr<QueueMemory> memory_;
  DoorbellRecord db_record_;  // the consumer index, and the last arm request
  const Object object_;
};

}  // namespace rdmapmd::mlx5
