// The rings in host memory beneath every queue: egress rings for SQs, RQs, SRQs, EQs and free lists, and
// ingress rings for CQs and IQs. One thread at a time uses each.
#pragma once

#include "cxgb4/base/hca.h"

namespace rdmapmd::cxgb4 {

// The size of an egress descriptor, and of an ingress entry.
inline constexpr uint32_t kDescSize = 64;

constexpr uint32_t descs_for(size_t bytes) {
  return static_cast<uint32_t>((bytes + kDescSize - 1) / kDescSize);
}
constexpr uint8_t len16_of(size_t bytes) { return static_cast<uint8_t>((bytes + 15) / 16); }

// A queue's 128 bytes of doorbell registers in BAR 2. If a page has more queues than segments, the remaining
// queues share its first segment, and put their QID in each write (Linux: t4_bar2_sge_qregs).
struct Bar2Segment {
  Bar2Segment() = default;
  Bar2Segment(const AdapterParams& params, uint32_t queue_id, uint32_t log_per_page);

  size_t offset = 0;
  uint32_t qid = 0;  // 0 if the segment is the queue's own
};

// A ring that the driver fills. A WR takes whole descriptors, and may wrap around. The status page follows
// the last descriptor.
class EgressRing : NonMovable {
 public:
  static constexpr uint32_t kMaxWrSize = 5 * kDescSize;

  EgressRing(Hca& hca, uint32_t descs);

  // Finds the doorbell, once the queue has its ID.
  void attach(uint32_t queue_id) { segment_ = {hca_.params, queue_id, hca_.params.log_egress_per_page}; }
  [[nodiscard]] RingConfig config(uint32_t mode, uint16_t options) const;

  // Appends a WR. `write` gets room for kMaxWrSize bytes, and returns how many it used. The caller must know
  // that the ring has room.
  template <class Write>
  void push(Write write) {
    if (next_ + kMaxWrSize / kDescSize >= descs_) [[unlikely]]
      return push_wrapped(write(scratch_.data()));
    const uint32_t used = descs_for(write(start_ + size_t{next_} * kDescSize));
    next_ += used;
    pidx_inc_ += used;
  }

  struct Mark {
    uint32_t next, pidx_inc;
  };
  [[nodiscard]] Mark mark() const { return {next_, pidx_inc_}; }
  // Takes back the WRs that were pushed since `to`. The doorbell must not have been rung for them.
  void rewind(Mark to) { std::tie(next_, pidx_inc_) = std::pair(to.next, to.pidx_inc); }

  // Rings the doorbell for all that was pushed.
  void ring(bool may_combine = true);
  // The free descriptors. This works only for a ring whose CIDX the card writes to the status page.
  [[nodiscard]] uint32_t room() const;

 private:
  void push_wrapped(size_t size);
  [[nodiscard]] uint8_t* status_page() const { return start_ + size_t{descs_} * kDescSize; }

  Hca& hca_;
  pci::DmaBuffer memory_;
  uint8_t* start_ = memory_.data();
  uint32_t descs_, next_ = 0, pidx_inc_ = 0;  // the size, the PIDX, and what the next doorbell adds
  Bar2Segment segment_;
  alignas(kDescSize) std::array<uint8_t, kMaxWrSize> scratch_{};  // for a WR that may wrap around
};

// A ring that the card fills. An entry is new if its generation bit is that of the current pass around the
// ring.
class IngressRing : NonMovable {
 public:
  // `size` is a multiple of 16 entries, and includes the status page.
  IngressRing(Hca& hca, uint32_t size);

  void attach(uint32_t queue_id) { segment_ = {hca_.params, queue_id, hca_.params.log_ingress_per_page}; }
  [[nodiscard]] RingConfig config(uint32_t mode, uint16_t options) const;

  // The next new entry, or null.
  [[nodiscard]] const uint8_t* peek() const {
    const uint8_t* entry = start_ + size_t{next_} * kDescSize;
    if (generation_of(entry) != generation_) return nullptr;
    pci::observe_from_device();
    return entry;
  }

  void pop() {
    ++cidx_inc_;
    if (++next_ != entries_) return;
    next_ = 0;
    generation_ ^= kGeneration;
  }

  // Returns consumed entries to the card through the GTS register, once there are enough to be worth a write.
  void release() {
    if (cidx_inc_ >= entries_ / 16) write_gts(kNoInterrupt);
  }
  // The first arms an IQ, and the second a CQ (Linux: t4_arm_cq).
  void arm_interrupt() { write_gts(1 << 12); }
  void arm_notification(bool solicited_only) { write_gts(6 << 13 | (solicited_only ? 1 << 12 : 0)); }

  // Whether the card has overwritten the entry that was consumed last (Linux: t4_next_hw_cqe).
  [[nodiscard]] bool has_overrun() const {
    const uint8_t* last = start_ + size_t{(next_ != 0 ? next_ : entries_) - 1} * kDescSize;
    return (generation_of(last) == generation_) == (next_ == 0);
  }

  // Any thread may ask, even while another consumes entries. It sees the position of the last publish().
  [[nodiscard]] bool has_entries() const {
    const uint32_t cursor = published_.load(std::memory_order_relaxed);
    return generation_of(start_ + size_t{cursor >> 8} * kDescSize) == (cursor & kGeneration);
  }
  void publish() { published_.store(next_ << 8 | generation_, std::memory_order_relaxed); }

 private:
  static constexpr uint8_t kGeneration = 0x80;
  static constexpr uint32_t kNoInterrupt = 7 << 13;

  static uint8_t generation_of(const uint8_t* entry) {
    return __atomic_load_n(entry + kDescSize - 8, __ATOMIC_ACQUIRE) & kGeneration;
  }
  void write_gts(uint32_t arming);

  Hca& hca_;
  pci::DmaBuffer memory_;
  const uint8_t* start_ = memory_.data();
  uint32_t entries_, next_ = 0, cidx_inc_ = 0;
  uint8_t generation_ = kGeneration;
  Bar2Segment segment_;
  std::atomic<uint32_t> published_ = kGeneration;
};

}  // namespace rdmapmd::cxgb4
