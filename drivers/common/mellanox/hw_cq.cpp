#include "common/mellanox/hw_cq.h"

namespace rdmapmd::mellanox {
namespace {

// A small CQ has no spare entries, since it is cheap to compact at every removal.
uint32_t spare_for_holes(uint32_t cqes) { return cqes < 1024 ? 0 : cqes / 8; }

uint32_t cqe_count_for(uint32_t cqes, uint32_t max_entries) {
  return std::bit_ceil(std::min(cqes + spare_for_holes(cqes) + 1, max_entries));
}

uint32_t holes_allowed(uint32_t entries, uint32_t cqes) {
  return std::min(spare_for_holes(cqes), entries - 1 - cqes);
}

}  // namespace

ibv_wc_status status_of_syndrome(uint8_t syndrome) {
  switch (syndrome) {
    case 0x01: return IBV_WC_LOC_LEN_ERR;
    case 0x02: return IBV_WC_LOC_QP_OP_ERR;
    case 0x04: return IBV_WC_LOC_PROT_ERR;
    case 0x05: return IBV_WC_WR_FLUSH_ERR;
    case 0x06: return IBV_WC_MW_BIND_ERR;
    case 0x10: return IBV_WC_BAD_RESP_ERR;
    case 0x11: return IBV_WC_LOC_ACCESS_ERR;
    case 0x12: return IBV_WC_REM_INV_REQ_ERR;
    case 0x13: return IBV_WC_REM_ACCESS_ERR;
    case 0x14: return IBV_WC_REM_OP_ERR;
    case 0x15: return IBV_WC_RETRY_EXC_ERR;
    case 0x16: return IBV_WC_RNR_RETRY_EXC_ERR;
    case 0x22: return IBV_WC_REM_ABORT_ERR;
    default: return IBV_WC_GENERAL_ERR;
  }
}

HwCq::HwCq(ErrorState& error_state, uint32_t min_entries, uint32_t max_entries, size_t qpn_offset)
    : entries_(cqe_count_for(min_entries, max_entries)),
      error_state_(error_state),
      qpn_offset_(qpn_offset),
      max_entries_(max_entries),
      max_holes_(holes_allowed(entries_, min_entries)),
      index_(entries_) {}

uint32_t HwCq::occupied() {
  scanned_to_ = std::max(scanned_to_, consumer_index_);
  while (scanned_to_ - consumer_index_ < entries_ && has_cqe(scanned_to_)) ++scanned_to_;
  return static_cast<uint32_t>(scanned_to_ - consumer_index_);
}

void HwCq::drain(const std::function<void(const DecodedCqe&)>& handle) {
  const uint32_t count = occupied();
  for (uint32_t i = 0; i < count; ++i) handle(decode(consumer_index_ + i));
  discard(count);
}

void HwCq::remove(uint64_t owner, const std::function<void(const DecodedCqe&)>& on_removal) {
  const auto owner_at = [this](uint64_t index) -> uint64_t {
    if (is_hole(index)) return CqIndex::kNoOwner;
    const DecodedCqe completion = decode(index);
    const bool is_xrc = completion.srqn && xrc_srqs_.contains(*completion.srqn);
    return is_xrc ? kXrcSrqOwner | *completion.srqn : completion.wc.qp_num;
  };
  index_.extract(owner, consumer_index_, consumer_index_ + occupied(), owner_at, [&](uint64_t index) {
    on_removal(decode(index));
    qpn_word(index) = 0;
    ++holes_;
  });
  if (holes_ > max_holes_) compact();
}

void HwCq::remove_xrc_srq(uint32_t srqn) {
  remove(kXrcSrqOwner | srqn, [](const DecodedCqe&) {});
  xrc_srqs_.erase(srqn);
}

// Moves the CQEs towards the producer's end, so that the holes gather at the consumer's end and are released.
void HwCq::compact() {
  if (holes_ == 0) return;
  uint32_t freed = 0;
  for (uint64_t index = consumer_index_ + occupied(); index-- != consumer_index_;) {
    if (is_hole(index)) {
      ++freed;
    } else if (freed != 0) {
      move_cqe(index, index + freed);
    }
  }
  discard(freed);
  holes_ = 0;
  index_.clear(consumer_index_);
}

void HwCq::fail_on_bad_cqe() {
  saw_bad_cqe_ = true;
  error_state_.fail_device("a CQE matches no posted WQE");
}

void HwCq::resize(uint32_t min_entries) {
  const uint32_t entries = cqe_count_for(min_entries, max_entries_);
  compact();
  if (entries != entries_) {
    CqIndex index(entries);
    switch_buffer(entries);
    index_ = std::move(index);
    scanned_to_ = consumer_index_;
  }
  max_holes_ = holes_allowed(entries, min_entries);
}

}  // namespace rdmapmd::mellanox
