#include "common/mellanox/base/hw_cq.h"

namespace rdmapmd::mellanox {
namespace {

// A small CQ has no spare entries, since it is cheap to compact at every removal.
uint32_t spare_for_holes(uint32_t cqes) { return cqes < 1024 ? 0 : cqes / 8; }

uint32_t cqe_count_for(const Hca& hca, uint32_t cqes) {
  return std::bit_ceil(std::min(cqes + spare_for_holes(cqes) + 1, hca.caps.max_cqes));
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

HwCq::HwCq(Hca& hca, uint32_t min_entries, const Attr& attr)
    : hca_(hca),
      attr_(attr),
      entries_(cqe_count_for(hca, min_entries)),
      index_mask_(hca.family == Family::connectx ? 0xffffff : UINT32_MAX),
      log_stride_(log2_of(hca.caps.cqe_size)),
      number_(hca.cqs),
      buffer_(make_hw_owned_buffer(hca, entries_, hca.caps.cqe_size)),
      set_ci_db_(hca.alloc_db_record(DoorbellRecord::Kind::cq_set_ci, attr.uar, number())),
      arm_db_(hca.alloc_db_record(DoorbellRecord::Kind::cq_arm, attr.uar, number())),
      max_holes_(holes_allowed(entries_, min_entries)),
      index_(entries_),
      hw_owned_(sw2hw()) {}

ScopedCommand HwCq::sw2hw() {
  hca_.map_contexts(hca_.profile.cqs, number());
  return hca_.sw2hw(
      CqAttr{number(), entries_, *buffer_, attr_.uar, attr_.eq, attr_.error_eq, *set_ci_db_, arm_db_.get()});
}

uint32_t HwCq::occupied() {
  scanned_to_ = std::max(scanned_to_, consumer_index_);
  while (scanned_to_ - consumer_index_ < entries_ && has_cqe(scanned_to_)) ++scanned_to_;
  return static_cast<uint32_t>(scanned_to_ - consumer_index_);
}

void HwCq::copy_cqe(uint64_t from, const QueueBuffer& buffer, uint32_t entries, uint64_t to) {
  RawCqe cqe = cqe_at(from);
  cqe.back() =
      static_cast<uint8_t>((cqe.back() & ~kOwnerBit) | ((to & hca_.wrap_bit(entries)) != 0 ? kOwnerBit : 0));
  cqe_at(buffer, entries, to) = cqe;
}

void HwCq::discard(uint32_t count) {
  if (hca_.family == Family::infinihost)
    for (uint32_t i = 0; i < count; ++i) return_to_hw(cqe_at(consumer_index_ + i).back());
  release(count);
}

void HwCq::drain(const std::function<void(const DecodedCqe&)>& handle) {
  const uint32_t count = occupied();
  for (uint32_t i = 0; i < count; ++i) handle(decode(consumer_index_ + i));
  discard(count);
}

void HwCq::remove(uint64_t owner, const std::function<void(const DecodedCqe&)>& on_removal) {
  const auto owner_at = [this](uint64_t index) -> uint64_t {
    if (is_hole(cqe_at(index))) return CqIndex::kNoOwner;
    const DecodedCqe completion = decode(index);
    return completion.xrc_srq ? kXrcSrqOwner | *completion.xrc_srq : completion.wc.qp_num;
  };
  index_.extract(owner, consumer_index_, consumer_index_ + occupied(), owner_at, [&](uint64_t index) {
    on_removal(decode(index));
    qpn_word(cqe_at(index)) = 0;
    ++holes_;
  });
  if (holes_ > max_holes_) compact();
}

// Moves the CQEs towards the producer's end, so that the holes gather at the consumer's end and are released.
void HwCq::compact() {
  if (holes_ == 0) return;
  uint32_t freed = 0;
  for (uint64_t index = consumer_index_ + occupied(); index-- != consumer_index_;) {
    if (is_hole(cqe_at(index))) {
      ++freed;
    } else if (freed != 0) {
      copy_cqe(index, *buffer_, entries_, index + freed);
    }
  }
  discard(freed);
  holes_ = 0;
  index_.clear(consumer_index_);
}

void HwCq::fail_on_bad_cqe() {
  saw_bad_cqe_ = true;
  hca_.hcr.fail_device("a CQE matches no posted WQE");
}

void HwCq::resize(uint32_t min_entries) {
  const uint32_t entries = cqe_count_for(hca_, min_entries);
  compact();
  if (entries != entries_) switch_buffer(entries);
  max_holes_ = holes_allowed(entries, min_entries);
}

// Has the HCA continue in a new buffer, and copies the pending CQEs there. ConnectX first ends the old buffer
// with a resize CQE, which uses up one index (mlx4_ib_cq_resize_copy_cqes).
void HwCq::switch_buffer(uint32_t entries) {
  CqIndex index(entries);
  auto buffer = make_hw_owned_buffer(hca_, entries, hca_.caps.cqe_size);
  hca_.resize_cq(number(), entries, *buffer);
  const uint32_t resize_cqes = hca_.family == Family::connectx ? 1 : 0;
  for (uint32_t i = 0, count = occupied(); i + resize_cqes < count; ++i)
    copy_cqe(consumer_index_ + i, *buffer, entries, consumer_index_ + i + resize_cqes);
  buffer_ = std::move(buffer);
  entries_ = entries;
  index_ = std::move(index);
  release(resize_cqes);
  scanned_to_ = consumer_index_;
}

// The arm request is written to a doorbell record first, in case the HCA drops the doorbell. InfiniHost has a
// record for it (mthca_arbel_arm_cq), and ConnectX uses the second word of the consumer index's record.
void HwCq::arm(bool solicited_only, uint32_t skipped) {
  constexpr size_t kCqDoorbell = 0x20;
  const uint32_t kind = solicited_only ? 1 : 2, arm_sn = arm_sn_ % 4;
  const uint32_t command = arm_sn << 28 | kind << 24;
  const uint32_t index = (consumer_index() + skipped) & index_mask_;
  if (arm_db_) {
    const uint64_t record_value = uint64_t{index} << 32 | (arm_db_->words[1] & ~0x1fU) | arm_sn << 3 | kind;
    *reinterpret_cast<volatile uint64_t*>(arm_db_->words) = htobe64(record_value);
  } else {
    set_ci_db_->set(command | index, 1);
  }
  hca_.doorbells.write(pci::Register64{attr_.uar * Hca::kUarSize + kCqDoorbell},
                       uint64_t{command | number()} << 32 | index);
}

}  // namespace rdmapmd::mellanox
