#include "common/mellanox/hcr/cq.h"

namespace rdmapmd::mellanox {

// In both families a CQE starts with its QPN, and the first arm request has the sequence number 1.
HcrCq::HcrCq(Hca& hca, uint32_t min_entries, const Attr& attr)
    : HwCq(hca.hcr, min_entries, hca.caps.max_cqes, 0),
      hca_(hca),
      attr_(attr),
      index_mask_(hca.family == Family::connectx ? 0xffffff : UINT32_MAX),
      log_stride_(log2_of(hca.caps.cqe_size)),
      number_(hca.cqs),
      buffer_(make_hw_owned_buffer(hca, entries_, hca.caps.cqe_size)),
      set_ci_db_(hca.alloc_db_record(DoorbellRecord::Kind::cq_set_ci, attr.uar, number())),
      arm_db_(hca.alloc_db_record(DoorbellRecord::Kind::cq_arm, attr.uar, number())),
      hw_owned_(sw2hw()) {
  arm_sn_ = 1;
}

ScopedCommand HcrCq::sw2hw() {
  hca_.map_contexts(hca_.profile.cqs, number());
  return hca_.sw2hw(
      CqAttr{number(), entries_, *buffer_, attr_.uar, attr_.eq, attr_.error_eq, *set_ci_db_, arm_db_.get()});
}

void HcrCq::copy_cqe(uint64_t from, const QueueBuffer& buffer, uint32_t entries, uint64_t to) {
  RawCqe cqe = view<RawCqe>(cqe_at(from));
  cqe.back() =
      static_cast<uint8_t>((cqe.back() & ~kOwnerBit) | ((to & hca_.wrap_bit(entries)) != 0 ? kOwnerBit : 0));
  cqe_in(buffer, entries, to) = cqe;
}

void HcrCq::discard(uint32_t count) {
  if (hca_.family == Family::infinihost)
    for (uint32_t i = 0; i < count; ++i) return_to_hw(view<RawCqe>(cqe_at(consumer_index_ + i)).back());
  release(count);
}

// ConnectX first ends the old buffer with a resize CQE, which uses up one index
// (mlx4_ib_cq_resize_copy_cqes).
void HcrCq::switch_buffer(uint32_t entries) {
  auto buffer = make_hw_owned_buffer(hca_, entries, hca_.caps.cqe_size);
  hca_.resize_cq(number(), entries, *buffer);
  const uint32_t resize_cqes = hca_.family == Family::connectx ? 1 : 0;
  for (uint32_t i = 0, count = occupied(); i + resize_cqes < count; ++i)
    copy_cqe(consumer_index_ + i, *buffer, entries, consumer_index_ + i + resize_cqes);
  buffer_ = std::move(buffer);
  entries_ = entries;
  release(resize_cqes);
}

// The arm request is written to a doorbell record first, in case the HCA drops the doorbell. InfiniHost has a
// record for it (mthca_arbel_arm_cq), and ConnectX uses the second word of the consumer index's record.
void HcrCq::arm(bool solicited_only, uint32_t skipped) {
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
