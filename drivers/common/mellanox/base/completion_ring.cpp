#include "common/mellanox/base/completion_ring.h"

namespace rdmapmd::mellanox {
namespace {

// Closing the holes of a small ring is cheap enough to do at every removal.
uint32_t holes_wanted(uint32_t completions) { return completions < 1024 ? 0 : completions / 8; }

uint32_t ring_entries_for(const Hca& hca, uint32_t completions) {
  return std::bit_ceil(std::min(completions + holes_wanted(completions) + 1, hca.can.cq_entries));
}

uint32_t holes_allowed(uint32_t entries, uint32_t completions) {
  return std::min(holes_wanted(completions), entries - 1 - completions);
}

}  // namespace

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
      entries_(ring_entries_for(hca, least_entries)),
      index_mask_(hca.family == Family::connectx ? 0xffffff : UINT32_MAX),
      log_stride_(log2_of(hca.can.cqe_size)),
      number_(hca.cqs),
      ring_(make_ring_for_card(hca, entries_, hca.can.cqe_size)),
      consumer_(hca.make_record(Record::Kind::consumer, ties.uar, number())),
      alarm_(hca.make_record(Record::Kind::alarm, ties.uar, number())),
      most_holes_(holes_allowed(entries_, least_entries)),
      index_(entries_),
      lease_(hand_over()) {}

Lease CompletionRing::hand_over() {
  hca_.provide_queues(hca_.layout.cqs, number());
  return hca_.hand_over(
      CqTerms{number(), entries_, *ring_, ties_.uar, ties_.eq, ties_.error_eq, *consumer_, alarm_.get()});
}

uint32_t CompletionRing::occupied() {
  arrived_ = std::max(arrived_, consumed_);
  while (arrived_ - consumed_ < entries_ && has(arrived_)) ++arrived_;
  return static_cast<uint32_t>(arrived_ - consumed_);
}

void CompletionRing::copy(uint64_t from, const Ring& ring, uint32_t entries, uint64_t to) {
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
  const uint32_t count = occupied();
  for (uint32_t i = 0; i < count; ++i) take(read(consumed_ + i));
  discard(count);
}

void CompletionRing::remove(uint64_t owner, const std::function<void(const Completion&)>& on_removal) {
  const auto owner_at = [this](uint64_t index) -> uint64_t {
    if (is_hole(at(index))) return CqIndex::kNoOwner;
    const Completion completion = read(index);
    return completion.xrc_srq ? kOfXrcSrq | *completion.xrc_srq : completion.wc.qp_num;
  };
  index_.extract(owner, consumed_, consumed_ + occupied(), owner_at, [&](uint64_t index) {
    on_removal(read(index));
    qp_word_of(at(index)) = 0;
    ++holes_;
  });
  if (holes_ > most_holes_) close_holes();
}

// The completions move towards the newest, so that the free places end up at the start.
void CompletionRing::close_holes() {
  if (holes_ == 0) return;
  uint32_t freed = 0;
  for (uint64_t index = consumed_ + occupied(); index-- != consumed_;) {
    if (is_hole(at(index))) {
      ++freed;
    } else if (freed != 0) {
      copy(index, *ring_, entries_, index + freed);
    }
  }
  discard(freed);
  holes_ = 0;
  index_.clear(consumed_);
}

void CompletionRing::distrust() {
  distrusted_ = true;
  hca_.commands.give_up("it reports a completion that fits no request");
}

void CompletionRing::resize(uint32_t least_entries) {
  const uint32_t entries = ring_entries_for(hca_, least_entries);
  close_holes();
  if (entries != entries_) move_to_ring_of(entries);
  most_holes_ = holes_allowed(entries, least_entries);
}

// The card goes on in the new ring. ConnectX first ends the old one with a mark, which takes an index.
void CompletionRing::move_to_ring_of(uint32_t entries) {
  CqIndex index(entries);
  auto ring = make_ring_for_card(hca_, entries, hca_.can.cqe_size);
  hca_.resize_cq(number(), entries, *ring);
  const uint32_t marks = hca_.family == Family::connectx ? 1 : 0;
  for (uint32_t i = 0, count = occupied(); i + marks < count; ++i)
    copy(consumed_ + i, *ring, entries, consumed_ + i + marks);
  ring_ = std::move(ring);
  entries_ = entries;
  index_ = std::move(index);
  release(marks);
  arrived_ = consumed_;
}

// The request is also left in memory, in case the card drops the doorbell.
void CompletionRing::arm(bool solicited_only, uint32_t ignored) {
  constexpr size_t kDoorbell = 0x20;
  const uint32_t kind = solicited_only ? 1 : 2, sequence = sequence_ % 4;
  const uint32_t request = sequence << 28 | kind << 24;
  const uint32_t index = (consumed() + ignored) & index_mask_;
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
