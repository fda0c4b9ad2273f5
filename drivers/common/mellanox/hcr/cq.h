#pragma once

#include "common/mellanox/hcr/mr.h"

namespace rdmapmd::mellanox {

// A CQ of mlx4 or mthca, whose context the HCA owns from SW2HW_CQ to HW2SW_CQ.
class HcrCq final : public HwCq {
 public:
  struct Attr {
    uint32_t uar, eq, error_eq;
    bool infiniband;
  };

  HcrCq(Hca& hca, uint32_t min_entries, const Attr& attr);

  [[nodiscard]] uint32_t number() const override { return static_cast<uint32_t>(number_.start()); }
  [[nodiscard]] bool has_cqe(uint64_t index) const override {
    return is_sw_owned(cqe_in(*buffer_, entries_, index).back(), static_cast<uint32_t>(index),
                       hca_.wrap_bit(entries_));
  }
  void arm(bool solicited_only, uint32_t skipped) override;

  // Calls `handle(raw_cqe, i)` for up to `max` CQEs, and then updates the consumer index. `handle` returns
  // false for a CQE that matches no posted WQE, which fails the device. Returns the number of CQEs handled.
  template <Family kFamily, class Handle>
  size_t poll(size_t max, Handle handle) {
    if (saw_bad_cqe_) [[unlikely]]
      return 0;
    if (holes_ != 0) [[unlikely]]
      return drain_with_holes(max, handle);
    // Local copies stay in registers. Members would be loaded again after each store that `handle` makes.
    uint8_t* const first = cqe_at(0);
    const uint32_t entries = entries_, log_stride = kFamily == Family::connectx ? log_stride_ : 5;
    size_t count = 0;
    for (uint32_t index = consumer_index(); count < max; ++index, ++count) {
      auto& cqe = view<RawCqe>(first + (size_t{index & (entries - 1)} << log_stride));
      if (!is_sw_owned(cqe.back(), index, kFamily == Family::connectx ? entries : 0)) break;
      if (!handle(cqe.data(), count)) [[unlikely]] {
        fail_on_bad_cqe();
        break;
      }
      if constexpr (kFamily == Family::infinihost) return_to_hw(cqe.back());
    }
    if (count != 0) release(static_cast<uint32_t>(count));
    return count;
  }

 private:
  using RawCqe = std::array<uint8_t, 32>;

  // A 64-byte CQE has its fields in its second half.
  [[nodiscard]] RawCqe& cqe_in(const QueueBuffer& buffer, uint32_t entries, uint64_t index) const {
    return view<RawCqe>(buffer.data() + ((size_t{index & (entries - 1)} + 1) << log_stride_) -
                        sizeof(RawCqe));
  }
  [[nodiscard]] uint8_t* cqe_at(uint64_t index) const override {
    return cqe_in(*buffer_, entries_, index).data();
  }
  [[nodiscard]] DecodedCqe decode(uint64_t index) const override {
    return hca_.decode_cqe(cqe_at(index), attr_.infiniband);
  }
  void move_cqe(uint64_t from, uint64_t to) override { copy_cqe(from, *buffer_, entries_, to); }
  void discard(uint32_t count) override;
  void switch_buffer(uint32_t entries) override;

  void copy_cqe(uint64_t from, const QueueBuffer& buffer, uint32_t entries, uint64_t to);
  void release(uint32_t count) {
    pci::observe_from_device();
    consumer_index_ += count;
    set_ci_db_->set(consumer_index() & index_mask_);
  }
  ScopedCommand sw2hw();

  Hca& hca_;
  Attr attr_;
  uint32_t index_mask_;
  uint8_t log_stride_;
  ResourceId number_;
  std::unique_ptr<QueueBuffer> buffer_;
  std::unique_ptr<DoorbellRecord> set_ci_db_, arm_db_;
  ScopedCommand hw_owned_;
};

}  // namespace rdmapmd::mellanox
