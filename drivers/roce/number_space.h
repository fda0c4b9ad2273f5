#pragma once

#include <array>
#include <functional>
#include <optional>

#include "rdmapmd_config.h"

namespace rdmapmd::roce {

// The QP numbers that one poll group can give out, which it also uses for XRC SRQs. They come in blocks.
// Block k of a group is congruent to its first block plus k, modulo kMaxBlocks. So a number's distance from
// the group's first number, cut to kQpIndexBits, is a dense index, and finding it takes no table.
class NumberSpace {
 public:
  static constexpr uint32_t kBlockSize = 1U << config::kQpBlockBits;
  static constexpr uint32_t kMaxBlocks = 1U << (config::kQpIndexBits - config::kQpBlockBits);
  // Claims a block whose number modulo kMaxBlocks is `remainder`, or returns nothing.
  using ClaimBlock = std::function<std::optional<uint32_t>(uint32_t remainder)>;

  NumberSpace(uint32_t first_block, ClaimBlock claim)
      : first_(first_block * kBlockSize), claim_(std::move(claim)) {
    blocks_.fill(UINT16_MAX);
    blocks_[0] = static_cast<uint16_t>(first_block);
  }
  // All the numbers that begin with a port's slot.
  static NumberSpace of_slot(uint32_t slot) {
    NumberSpace all(slot * kMaxBlocks, [slot](uint32_t remainder) { return slot * kMaxBlocks + remainder; });
    while (all.grow()) {
    }
    return all;
  }

  static uint32_t block_of(uint32_t number) { return number / kBlockSize; }
  static uint32_t index_from(uint32_t first, uint32_t number) {
    return (number - first) % (kMaxBlocks * kBlockSize);
  }

  [[nodiscard]] uint32_t first() const { return first_; }
  [[nodiscard]] uint32_t size() const { return count_ * kBlockSize; }
  [[nodiscard]] uint32_t index_of(uint32_t number) const { return index_from(first_, number); }
  [[nodiscard]] bool contains(uint32_t number) const {
    return blocks_[block_of(index_of(number))] == block_of(number);
  }

  // Finds the next number after index `last` for which `is_free` holds, and updates `last`. Numbers are
  // allocated round-robin and half of them are kept free, so that a late packet of an old connection rarely
  // hits a new one.
  template <class IsFree>
  std::optional<uint32_t> next_free(uint32_t& last, size_t in_use, IsFree is_free) {
    if (in_use >= size() / 2) grow();
    for (uint32_t tried = 0; tried < size(); ++tried) {
      last = (last + 1) % size();
      const uint32_t number = blocks_[block_of(last)] * kBlockSize + last % kBlockSize;
      if (last >= config::kFirstQpIndex && is_free(number)) return number;
    }
    return std::nullopt;
  }

 private:
  bool grow() {
    const auto block = count_ < kMaxBlocks ? claim_((blocks_[0] + count_) % kMaxBlocks) : std::nullopt;
    if (block) blocks_[count_++] = static_cast<uint16_t>(*block);
    return block.has_value();
  }

  uint32_t first_;
  uint32_t count_ = 1;
  std::array<uint16_t, kMaxBlocks> blocks_;
  ClaimBlock claim_;
};

}  // namespace rdmapmd::roce
