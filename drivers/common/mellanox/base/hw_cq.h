#pragma once

#include "common/mellanox/base/mr.h"
#include "support/cq_index.h"

namespace rdmapmd::mellanox {

ibv_wc_status status_of_syndrome(uint8_t syndrome);

// Sets the opcode and length in the work completion of a send WQE that succeeded. `length` is the CQE's byte
// count, which only an RDMA read uses.
inline void decode_send_opcode(SendOpcode opcode, const Be32& length, ibv_wc& wc) {
  using enum SendOpcode;
  const auto set = [&](ibv_wc_opcode kind, uint32_t bytes = 0) {
    std::tie(wc.opcode, wc.byte_len) = std::pair(kind, bytes);
  };
  switch (opcode) {
    case write:
    case write_immediate: return set(IBV_WC_RDMA_WRITE);
    case read: return set(IBV_WC_RDMA_READ, length);
    case compare_swap: return set(IBV_WC_COMP_SWAP, sizeof(uint64_t));
    case fetch_add: return set(IBV_WC_FETCH_ADD, sizeof(uint64_t));
    case bind: return set(IBV_WC_BIND_MW);
    case invalidate: return set(IBV_WC_LOCAL_INV);
    default: return set(IBV_WC_SEND);
  }
}

// A CQ as the HCA has it: a buffer of CQEs, doorbell records, and a context that the HCA owns from SW2HW_CQ
// to HW2SW_CQ. One thread at a time uses it.
//
// When a QP is reset, its CQEs must leave the CQ. Linux moves all the others at once (__mlx4_ib_cq_clean).
// Here a removed CQE stays as a "hole", which polling skips. A large CQ has spare entries for holes and is
// compacted only when they are used up, so a removal takes constant time on average.
class HwCq : NonMovable {
 public:
  struct Attr {
    uint32_t uar, eq, error_eq;
    bool infiniband;
  };

  HwCq(Hca& hca, uint32_t min_entries, const Attr& attr);

  [[nodiscard]] uint32_t number() const { return static_cast<uint32_t>(number_.start()); }
  // The HCA needs one entry to stay free.
  [[nodiscard]] uint32_t capacity() const { return entries_ - 1 - max_holes_; }
  [[nodiscard]] uint32_t consumer_index() const { return static_cast<uint32_t>(consumer_index_); }
  [[nodiscard]] bool has_cqe(uint64_t index) const {
    return is_sw_owned(cqe_at(index).back(), static_cast<uint32_t>(index), hca_.wrap_bit(entries_));
  }

  // Calls `handle(raw_cqe, i)` for up to `max` CQEs, and then updates the consumer index. `handle` returns
  // false for a CQE that matches no posted WQE, which fails the device. Returns the number of CQEs handled.
  template <Family kFamily, class Handle>
  size_t drain(size_t max, Handle handle) {
    if (saw_bad_cqe_) [[unlikely]]
      return 0;
    if (holes_ != 0) [[unlikely]]
      return drain_with_holes(max, handle);
    // Local copies stay in registers. Members would be loaded again after each store that `handle` makes.
    uint8_t* const first = cqe_at(0).data();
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
  // Decodes and handles all pending CQEs. It is for the driver's own CQs.
  void drain(const std::function<void(const DecodedCqe&)>& handle);

  // Removes a QP's CQEs, and passes each to `discard`.
  void clean_qp(uint32_t number, const std::function<void(const DecodedCqe&)>& discard) {
    remove(number, discard);
  }
  void clean_xrc_srq(uint32_t number) {
    remove(kXrcSrqOwner | number, [](const DecodedCqe&) {});
  }
  void resize(uint32_t min_entries);
  // An HCA that invents CQEs cannot be trusted with DMA, so this fails the device.
  [[gnu::cold]] void fail_on_bad_cqe();
  // Requests a completion event for the next CQE after the `skipped` entries that are already occupied.
  void arm(bool solicited_only, uint32_t skipped);
  // Each completion event advances the sequence number that the next arm() must carry.
  void on_completion_event() { ++arm_sn_; }
  // The number of entries that hold a CQE or a hole.
  [[nodiscard]] uint32_t occupied();
  [[nodiscard]] uint32_t pending() { return occupied() - holes_; }

 private:
  using RawCqe = std::array<uint8_t, 32>;
  static constexpr uint64_t kXrcSrqOwner = uint64_t{1} << 32;

  // In both families a CQE starts with its QPN. No poll group has QP0, so a zero there marks a hole.
  static Be32& qpn_word(RawCqe& cqe) { return view<Be32>(cqe.data()); }
  static bool is_hole(RawCqe& cqe) { return qpn_word(cqe) == 0; }
  template <class Handle>
  size_t drain_with_holes(size_t max, Handle handle) {
    size_t count = 0;
    uint64_t index = consumer_index_;
    for (; count < max && index - consumer_index_ < entries_ && has_cqe(index); ++index) {
      if (holes_ != 0 && is_hole(cqe_at(index))) {
        --holes_;
      } else if (handle(cqe_at(index).data(), count)) {
        ++count;
      } else {
        fail_on_bad_cqe();
        break;
      }
    }
    discard(static_cast<uint32_t>(index - consumer_index_));
    return count;
  }
  void remove(uint64_t owner, const std::function<void(const DecodedCqe&)>& on_removal);
  void compact();
  void switch_buffer(uint32_t entries);

  // A 64-byte CQE has its fields in its second half.
  [[nodiscard]] RawCqe& cqe_at(const QueueBuffer& buffer, uint32_t entries, uint64_t index) const {
    return view<RawCqe>(buffer.data() + ((size_t{index & (entries - 1)} + 1) << log_stride_) -
                        sizeof(RawCqe));
  }
  [[nodiscard]] RawCqe& cqe_at(uint64_t index) const { return cqe_at(*buffer_, entries_, index); }
  [[nodiscard]] DecodedCqe decode(uint64_t index) const {
    return hca_.decode_cqe(cqe_at(index).data(), attr_.infiniband);
  }
  void copy_cqe(uint64_t from, const QueueBuffer& buffer, uint32_t entries, uint64_t to);
  void release(uint32_t count) {
    pci::observe_from_device();
    consumer_index_ += count;
    set_ci_db_->set(consumer_index() & index_mask_);
  }
  void discard(uint32_t count);
  ScopedCommand sw2hw();

  Hca& hca_;
  Attr attr_;
  uint32_t entries_, index_mask_, arm_sn_ = 1;
  uint64_t consumer_index_ = 0;
  uint8_t log_stride_;
  bool saw_bad_cqe_ = false;
  ResourceId number_;
  std::unique_ptr<QueueBuffer> buffer_;
  std::unique_ptr<DoorbellRecord> set_ci_db_, arm_db_;
  uint32_t max_holes_, holes_ = 0;
  uint64_t scanned_to_ = 0;  // the entries before this index are known to be software's
  CqIndex index_;
  ScopedCommand hw_owned_;
};

}  // namespace rdmapmd::mellanox
