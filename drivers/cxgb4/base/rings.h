// The two kinds of ring in the host's memory. One thread at a time uses each.
#pragma once

#include "cxgb4/base/hca.h"

namespace rdmapmd::cxgb4 {

inline constexpr uint32_t kSlot = 64;

constexpr uint32_t slots_for(size_t bytes) { return static_cast<uint32_t>((bytes + kSlot - 1) / kSlot); }
constexpr uint8_t sixteenths_of(size_t bytes) { return static_cast<uint8_t>((bytes + 15) / 16); }

// A queue's 128 bytes of BAR 2. Where a page has more queues than segments, the others name themselves in its
// first.
struct Segment {
  Segment() = default;
  Segment(const Facts& facts, uint32_t number, uint32_t log_per_page);

  size_t offset = 0;
  uint32_t named = 0;
};

// The driver writes it. A request takes whole slots, and may wrap around the end, where the status page
// follows.
class EgressRing : NonMovable {
 public:
  static constexpr uint32_t kLongest = 5 * kSlot;

  EgressRing(Hca& hca, uint32_t slots);

  void attach(uint32_t number) { segment_ = {hca_.facts, number, hca_.facts.log_egress_per_page}; }
  [[nodiscard]] Placement placement(uint32_t mode, uint16_t bursts) const;

  // `write` gets room for kLongest bytes, and says how many it used. The caller sees to it that the ring has
  // room.
  template <class Write>
  void push(Write write) {
    if (next_ + kLongest / kSlot >= slots_) [[unlikely]]
      return push_around(write(scratch_.data()));
    const uint32_t used = slots_for(write(start_ + size_t{next_} * kSlot));
    next_ += used;
    unrung_ += used;
  }

  struct Mark {
    uint32_t next, unrung;
  };
  [[nodiscard]] Mark mark() const { return {next_, unrung_}; }
  // Takes back what was pushed since, and has not been rung.
  void rewind(Mark to) { std::tie(next_, unrung_) = std::pair(to.next, to.unrung); }

  void ring(bool may_combine = true);
  // In slots, for a ring whose status page the card writes.
  [[nodiscard]] uint32_t room() const;

 private:
  void push_around(size_t size);
  [[nodiscard]] uint8_t* status_page() const { return start_ + size_t{slots_} * kSlot; }

  Hca& hca_;
  pci::DmaBuffer memory_;
  uint8_t* start_ = memory_.data();
  uint32_t slots_, next_ = 0, unrung_ = 0;
  Segment segment_;
  alignas(kSlot) std::array<uint8_t, kLongest> scratch_{};
};

// The card writes it. An entry is new when its generation is that of this turn around the ring.
class IngressRing : NonMovable {
 public:
  // `size` is a multiple of 16, and counts the status page.
  IngressRing(Hca& hca, uint32_t size);

  void attach(uint32_t number) { segment_ = {hca_.facts, number, hca_.facts.log_ingress_per_page}; }
  [[nodiscard]] Placement placement(uint32_t mode, uint16_t bursts) const;

  // Null if there is none.
  [[nodiscard]] const uint8_t* peek() const {
    const uint8_t* entry = start_ + size_t{next_} * kSlot;
    if (generation_of(entry) != generation_) return nullptr;
    pci::observe_from_device();
    return entry;
  }

  void pop() {
    ++unreleased_;
    if (++next_ != entries_) return;
    next_ = 0;
    generation_ ^= kGeneration;
  }

  // Tells the card of the entries that are free again, once they are enough to be worth a write.
  void release() {
    if (unreleased_ >= entries_ / 16) tell(kNoInterrupt);
  }
  void arm_interrupt() { tell(1 << 12); }
  void arm_notification(bool solicited_only) { tell(6 << 13 | (solicited_only ? 1 << 12 : 0)); }

  // The card has come around to the entry that was taken last.
  [[nodiscard]] bool has_overrun() const {
    const uint8_t* last = start_ + size_t{(next_ != 0 ? next_ : entries_) - 1} * kSlot;
    return (generation_of(last) == generation_) == (next_ == 0);
  }

  // Any thread may ask, while another takes entries.
  [[nodiscard]] bool has_news() const {
    const uint32_t cursor = published_.load(std::memory_order_relaxed);
    return generation_of(start_ + size_t{cursor >> 8} * kSlot) == (cursor & kGeneration);
  }
  void publish() { published_.store(next_ << 8 | generation_, std::memory_order_relaxed); }

 private:
  static constexpr uint8_t kGeneration = 0x80;
  static constexpr uint32_t kNoInterrupt = 7 << 13;

  static uint8_t generation_of(const uint8_t* entry) {
    return __atomic_load_n(entry + kSlot - 8, __ATOMIC_ACQUIRE) & kGeneration;
  }
  void tell(uint32_t arming);

  Hca& hca_;
  pci::DmaBuffer memory_;
  const uint8_t* start_ = memory_.data();
  uint32_t entries_, next_ = 0, unreleased_ = 0;
  uint8_t generation_ = kGeneration;
  Segment segment_;
  std::atomic<uint32_t> published_ = kGeneration;
};

}  // namespace rdmapmd::cxgb4
