#include "cxgb4/base/rings.h"

namespace rdmapmd::cxgb4 {

namespace {

// The layout of a BAR 2 segment, which Linux has as SGE_UDB_*.
constexpr size_t kUdbSize = 128, kUdbKdoorbell = 8, kUdbGts = 20, kUdbWcDoorbell = 64, kRingAlignment = 512;

struct StatusPage {
  Be32 queue;
  uint16_t cidx;  // written by the card, big-endian
  std::array<uint8_t, 10> unused;
  uint16_t pidx;  // written by the driver, in host byte order
};

}  // namespace

Bar2Segment::Bar2Segment(const AdapterParams& params, uint32_t queue_id, uint32_t log_per_page)
    : offset(size_t{queue_id >> log_per_page} << params.log_page_size),
      qid(queue_id & ((1U << log_per_page) - 1)) {
  if (qid * kUdbSize >> params.log_page_size == 0) offset += std::exchange(qid, 0) * kUdbSize;
}

EgressRing::EgressRing(Hca& hca, uint32_t descs)
    : hca_(hca),
      memory_(hca.dma, size_t{descs + hca.params.status_descs} * kDescSize, kRingAlignment),
      descs_(descs) {}

RingConfig EgressRing::config(uint32_t mode, uint16_t options) const {
  return {mode, options, static_cast<uint16_t>(descs_ + hca_.params.status_descs), memory_.address()};
}

void EgressRing::push_wrapped(size_t size) {
  for (size_t at = 0; at < size; at += kDescSize, ++pidx_inc_) {
    std::memcpy(start_ + size_t{next_} * kDescSize, &scratch_[at], kDescSize);
    if (++next_ == descs_) next_ = 0;
  }
}

// A lone descriptor can be copied to the write-combining doorbell, which saves the card a fetch. Otherwise
// the doorbell takes a PIDX increment (Linux: cxgb4_ring_tx_db).
void EgressRing::ring(bool may_combine) {
  constexpr uint32_t kMaxIncrement = 0x1fff;
  if (pidx_inc_ == 0) return;
  reinterpret_cast<StatusPage*>(status_page())->pidx = static_cast<uint16_t>(next_);
  if (pidx_inc_ == 1 && segment_.qid == 0 && may_combine && hca_.combines_writes) {
    const uint8_t* desc = start_ + size_t{(next_ != 0 ? next_ : descs_) - 1} * kDescSize;
    hca_.doorbells.write_burst(segment_.offset + kUdbWcDoorbell,
                               {reinterpret_cast<const uint64_t*>(desc), kDescSize / 8});
    pidx_inc_ = 0;
  }
  while (const uint32_t descs = std::min(pidx_inc_, kMaxIncrement)) {
    hca_.doorbells.write(pci::RegisterLe32{segment_.offset + kUdbKdoorbell}, segment_.qid << 15 | descs);
    pidx_inc_ -= descs;
  }
}

uint32_t EgressRing::room() const {
  const uint32_t cidx =
      be16toh(__atomic_load_n(&reinterpret_cast<StatusPage*>(status_page())->cidx, __ATOMIC_ACQUIRE));
  return (cidx + descs_ - next_ - 1) % descs_;
}

IngressRing::IngressRing(Hca& hca, uint32_t size)
    : hca_(hca), memory_(hca.dma, size_t{size} * kDescSize, kRingAlignment), entries_(size - 1) {}

RingConfig IngressRing::config(uint32_t mode, uint16_t options) const {
  constexpr uint16_t kEntriesOf64Bytes = 2;
  return {mode, static_cast<uint16_t>(options | kEntriesOf64Bytes), static_cast<uint16_t>(entries_ + 1),
          memory_.address()};
}

void IngressRing::write_gts(uint32_t arming) {
  constexpr uint32_t kMaxIncrement = 0xfff;
  const auto write = [this](uint32_t value) {
    hca_.doorbells.write(pci::RegisterLe32{segment_.offset + kUdbGts}, segment_.qid << 16 | value);
  };
  for (; cidx_inc_ > kMaxIncrement; cidx_inc_ -= kMaxIncrement) write(kNoInterrupt | kMaxIncrement);
  write(arming | std::exchange(cidx_inc_, 0));
}

}  // namespace rdmapmd::cxgb4
