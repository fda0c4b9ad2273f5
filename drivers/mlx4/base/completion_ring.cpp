#include "mlx4/base/completion_ring.h"

namespace rdmapmd::mlx4 {
namespace {

void copy_with_owner(const Cqe& from, Cqe& to, bool owner) {
  to = from;
  to.owner_and_opcode =
      static_cast<uint8_t>((from.owner_and_opcode & ~Cqe::kOwner) | (owner ? Cqe::kOwner : 0));
}

}  // namespace

CompletionRing::CompletionRing(Hca& hca, uint32_t least_entries, uint32_t uar, uint32_t eq)
    : hca_(hca),
      entries_(std::bit_ceil(least_entries + 1)),
      uar_(uar),
      log_stride_(log2_of(hca.cqe_size)),
      ring_(std::make_unique<Ring>(hca, size_t{entries_} << log_stride_)),
      record_(hca),
      number_(hca.cqs),
      lease_(hand_over(eq)) {}

Lease CompletionRing::hand_over(uint32_t eq) {
  hca_.provide_queues(hca_.layout.cqs, number());
  const CqContext context{.log_entries_and_uar = uint32_t{log2_of(entries_)} << 24 | uar_,
                          .eq = static_cast<uint8_t>(eq),
                          .placement = ring_->placement(),
                          .record = record_.address()};
  return {hca_.commands,
          {Opcode::SW2HW_CQ, number()},
          bytes_of(context),
          {Opcode::HW2SW_CQ, number(), kNoAnswer}};
}

uint32_t CompletionRing::waiting() const {
  uint32_t count = 0;
  while (count < entries_ && find(consumed_ + count) != nullptr) ++count;
  return count;
}

// The others move towards the newest, so that the free places end up at the start.
void CompletionRing::remove(const std::function<bool(const Cqe&)>& is_doomed) {
  uint32_t freed = 0;
  for (uint32_t index = consumed_ + waiting(); index-- != consumed_;) {
    if (is_doomed(at(index))) {
      ++freed;
    } else if (freed != 0) {
      copy_with_owner(at(index), at(index + freed), ((index + freed) & entries_) != 0);
    }
  }
  release(freed);
}

// The card ends the old ring with a mark, and goes on in the new one at the index after it.
void CompletionRing::resize(uint32_t least_entries) {
  const uint32_t entries = std::bit_ceil(least_entries + 1);
  if (entries == entries_) return;
  auto ring = std::make_unique<Ring>(hca_, size_t{entries} << log_stride_);
  hca_.commands.run({Opcode::MODIFY_CQ, number()},
                    bytes_of(CqContext{.log_entries_and_uar = uint32_t{log2_of(entries)} << 24,
                                       .placement = ring->placement()}));
  for (uint32_t index = consumed_; find(index) != nullptr && at(index).opcode() != Cqe::kResizeMark; ++index)
    copy_with_owner(at(index), at(*ring, entries, index + 1), ((index + 1) & entries) != 0);
  ring_ = std::move(ring);
  entries_ = entries;
  release(1);
}

void CompletionRing::arm(bool solicited_only, uint32_t ignored) {
  constexpr size_t kDoorbell = 0x20, kArmWord = 1;
  const uint32_t request = sequence_ % 4 << 28 | (solicited_only ? 1U : 2U) << 24;
  const uint32_t index = (consumed_ + ignored) & 0xffffff;
  record_.set(request | index, kArmWord);
  hca_.doorbells.write(pci::Register64{uar_ * Hca::kUarSize + kDoorbell},
                       uint64_t{request | number()} << 32 | index);
}

}  // namespace rdmapmd::mlx4
