#include "cxgb4/base/rings.h"

namespace rdmapmd::cxgb4 {

namespace {

constexpr size_t kSegmentBytes = 128, kDoorbellAt = 8, kReleaseAt = 20, kCombinedAt = 64,
                 kRingAlignment = 512;

struct StatusPage {
  Be32 queue;
  uint16_t consumed;  // big-endian
  std::array<uint8_t, 10> unused;
  uint16_t produced;  // the driver's, in its own order
};

}  // namespace

Segment::Segment(const Facts& facts, uint32_t number, uint32_t log_per_page)
    : offset(size_t{number >> log_per_page} << facts.log_page_size),
      named(number & ((1U << log_per_page) - 1)) {
  if (named * kSegmentBytes >> facts.log_page_size == 0) offset += std::exchange(named, 0) * kSegmentBytes;
}

EgressRing::EgressRing(Hca& hca, uint32_t slots)
    : hca_(hca),
      memory_(hca.dma, size_t{slots + hca.facts.status_slots} * kSlot, kRingAlignment),
      slots_(slots) {}

Placement EgressRing::placement(uint32_t mode, uint16_t bursts) const {
  return {mode, bursts, static_cast<uint16_t>(slots_ + hca_.facts.status_slots), memory_.address()};
}

void EgressRing::push_around(size_t size) {
  for (size_t at = 0; at < size; at += kSlot, ++unrung_) {
    std::memcpy(start_ + size_t{next_} * kSlot, &scratch_[at], kSlot);
    if (++next_ == slots_) next_ = 0;
  }
}

void EgressRing::ring(bool may_combine) {
  constexpr uint32_t kMostAtOnce = 0x1fff;
  if (unrung_ == 0) return;
  reinterpret_cast<StatusPage*>(status_page())->produced = static_cast<uint16_t>(next_);
  if (unrung_ == 1 && segment_.named == 0 && may_combine && hca_.combines_writes) {
    const uint8_t* slot = start_ + size_t{(next_ != 0 ? next_ : slots_) - 1} * kSlot;
    hca_.doorbells.write_burst(segment_.offset + kCombinedAt,
                               {reinterpret_cast<const uint64_t*>(slot), kSlot / 8});
    unrung_ = 0;
  }
  while (const uint32_t slots = std::min(unrung_, kMostAtOnce)) {
    hca_.doorbells.write(pci::LittleRegister{segment_.offset + kDoorbellAt}, segment_.named << 15 | slots);
    unrung_ -= slots;
  }
}

uint32_t EgressRing::room() const {
  const uint32_t consumed =
      be16toh(__atomic_load_n(&reinterpret_cast<StatusPage*>(status_page())->consumed, __ATOMIC_ACQUIRE));
  return (consumed + slots_ - next_ - 1) % slots_;
}

IngressRing::IngressRing(Hca& hca, uint32_t size)
    : hca_(hca), memory_(hca.dma, size_t{size} * kSlot, kRingAlignment), entries_(size - 1) {}

Placement IngressRing::placement(uint32_t mode, uint16_t bursts) const {
  constexpr uint16_t kEntriesOf64Bytes = 2;
  return {mode, static_cast<uint16_t>(bursts | kEntriesOf64Bytes), static_cast<uint16_t>(entries_ + 1),
          memory_.address()};
}

void IngressRing::tell(uint32_t arming) {
  constexpr uint32_t kMostAtOnce = 0xfff;
  const auto write = [this](uint32_t value) {
    hca_.doorbells.write(pci::LittleRegister{segment_.offset + kReleaseAt}, segment_.named << 16 | value);
  };
  for (; unreleased_ > kMostAtOnce; unreleased_ -= kMostAtOnce) write(kNoInterrupt | kMostAtOnce);
  write(arming | std::exchange(unreleased_, 0));
}

}  // namespace rdmapmd::cxgb4
