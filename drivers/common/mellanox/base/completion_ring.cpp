#include "common/mellanox/base/completion_ring.h"

namespace rdmapmd::mellanox {

ibv_wc_status status_of(uint8_t syndrome) {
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

CompletionRing::CompletionRing(Hca& hca, uint32_t least_entries, const Ties& ties)
    : hca_(hca),
      ties_(ties),
      entries_(std::bit_ceil(least_entries + 1)),
      index_mask_(hca.family == Family::connectx ? 0xffffff : UINT32_MAX),
      log_stride_(log2_of(hca.can.cqe_size)),
      number_(hca.cqs),
      ring_(make_ring_for_card(hca, entries_, hca.can.cqe_size)),
      consumer_(hca.make_record(Record::Kind::consumer, ties.uar, number())),
      alarm_(hca.make_record(Record::Kind::alarm, ties.uar, number())),
      lease_(hand_over()) {}

Lease CompletionRing::hand_over() {
  hca_.provide_queues(hca_.layout.cqs, number());
  return hca_.hand_over(
      CqTerms{number(), entries_, *ring_, ties_.uar, ties_.eq, ties_.error_eq, *consumer_, alarm_.get()});
}

uint32_t CompletionRing::waiting() const {
  uint32_t count = 0;
  while (count < entries_ && has(consumed_ + count)) ++count;
  return count;
}

void CompletionRing::copy(uint32_t from, const Ring& ring, uint32_t entries, uint32_t to) {
  Entry entry = at(from);
  entry.back() = static_cast<uint8_t>((entry.back() & ~kOwnerBit) |
                                      ((to & hca_.pass_bit(entries)) != 0 ? kOwnerBit : 0));
  at(ring, entries, to) = entry;
}

void CompletionRing::discard(uint32_t count) {
  if (hca_.family == Family::infinihost)
    for (uint32_t i = 0; i < count; ++i) give_back(at(consumed_ + i).back());
  release(count);
}

void CompletionRing::drain(const std::function<void(const Completion&)>& take) {
  const uint32_t count = waiting();
  for (uint32_t i = 0; i < count; ++i) take(read(consumed_ + i));
  discard(count);
}

// The others move towards the newest, so that the free places end up at the start.
void CompletionRing::remove(const std::function<bool(const Completion&)>& is_doomed) {
  uint32_t freed = 0;
  for (uint32_t index = consumed_ + waiting(); index-- != consumed_;) {
    if (is_doomed(read(index))) {
      ++freed;
    } else if (freed != 0) {
      copy(index, *ring_, entries_, index + freed);
    }
  }
  discard(freed);
}

void CompletionRing::distrust() {
  distrusted_ = true;
  hca_.commands.give_up("it reports a completion that fits no request");
}

// The card goes on in the new ring. ConnectX first ends the old one with a mark, which takes an index.
void CompletionRing::resize(uint32_t least_entries) {
  const uint32_t entries = std::bit_ceil(least_entries + 1);
  if (entries == entries_) return;
  auto ring = make_ring_for_card(hca_, entries, hca_.can.cqe_size);
  hca_.resize_cq(number(), entries, *ring);
  const uint32_t marks = hca_.family == Family::connectx ? 1 : 0;
  for (uint32_t i = 0, count = waiting(); i + marks < count; ++i)
    copy(consumed_ + i, *ring, entries, consumed_ + i + marks);
  ring_ = std::move(ring);
  entries_ = entries;
  release(marks);
}

// The request is also left in memory, in case the card drops the doorbell.
void CompletionRing::arm(bool solicited_only, uint32_t ignored) {
  constexpr size_t kDoorbell = 0x20;
  const uint32_t kind = solicited_only ? 1 : 2, sequence = sequence_ % 4;
  const uint32_t request = sequence << 28 | kind << 24;
  const uint32_t index = (consumed_ + ignored) & index_mask_;
  if (alarm_) {
    const uint64_t both = uint64_t{index} << 32 | (alarm_->words[1] & ~0x1fU) | sequence << 3 | kind;
    *reinterpret_cast<volatile uint64_t*>(alarm_->words) = htobe64(both);
  } else {
    consumer_->set(request | index, 1);
  }
  hca_.doorbells.write(pci::Register64{ties_.uar * Hca::kUarSize + kDoorbell},
                       uint64_t{request | number()} << 32 | index);
}

}  // namespace rdmapmd::mellanox
