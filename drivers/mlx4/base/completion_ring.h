#pragma once

#include "mlx4/base/translation.h"

namespace rdmapmd::mlx4 {

// A completion queue. One thread at a time uses it.
class CompletionRing : Pinned {
 public:
  CompletionRing(Hca& hca, uint32_t least_entries, uint32_t uar, uint32_t eq);

  [[nodiscard]] uint32_t number() const { return static_cast<uint32_t>(number_.start()); }
  // The card keeps one entry for the mark of a resize.
  [[nodiscard]] uint32_t capacity() const { return entries_ - 1; }
  [[nodiscard]] uint32_t consumed() const { return consumed_; }

  // Null if it has not arrived.
  [[nodiscard]] const Cqe* find(uint32_t index) const {
    const Cqe& cqe = at(index);
    return has_arrived(cqe.owner_and_opcode, index, entries_) ? &cqe : nullptr;
  }

  // Shows `take` up to `most`, and gives their places back to the card.
  template <class Take>
  size_t drain(size_t most, Take take) {
    // In registers, since any store of `take` might change a member.
    const auto* const first = reinterpret_cast<const uint8_t*>(&at(0));
    const uint32_t entries = entries_, log_stride = log_stride_;
    size_t count = 0;
    for (uint32_t index = consumed_; count < most; ++index) {
      const auto& cqe = view<Cqe>(first + (size_t{index & (entries - 1)} << log_stride));
      if (!has_arrived(cqe.owner_and_opcode, index, entries)) break;
      take(cqe, count++);
    }
    if (count != 0) release(static_cast<uint32_t>(count));
    return count;
  }

  // Shows `is_doomed` each completion once, and removes those that it picks.
  void remove(const std::function<bool(const Cqe&)>& is_doomed);
  void resize(uint32_t least_entries);
  // Asks for an event when a completion follows the `ignored` that are waiting.
  void arm(bool solicited_only, uint32_t ignored);
  void note_event() { ++sequence_; }
  [[nodiscard]] uint32_t waiting() const;

 private:
  // In an entry of 64 bytes, the completion is the second half.
  [[nodiscard]] Cqe& at(const Ring& ring, uint32_t entries, uint32_t index) const {
    return view<Cqe>(ring.data() + ((size_t{index & (entries - 1)} + 1) << log_stride_) - sizeof(Cqe));
  }
  [[nodiscard]] Cqe& at(uint32_t index) const { return at(*ring_, entries_, index); }
  void release(uint32_t count) {
    pci::observe_from_device();
    record_.set((consumed_ += count) & 0xffffff);
  }
  Lease hand_over(uint32_t eq);

  Hca& hca_;
  uint32_t entries_, consumed_ = 0, sequence_ = 1, uar_;
  uint8_t log_stride_;
  std::unique_ptr<Ring> ring_;
  DoorbellRecord record_;
  Number number_;
  Lease lease_;
};

}  // namespace rdmapmd::mlx4
