#pragma once

#include "common/mellanox/base/translation.h"
#include "support/cq_index.h"

namespace rdmapmd::mellanox {

ibv_wc_status status_of(uint8_t syndrome);

// What a completion says of a request that has succeeded. `length` is that of a read.
inline void describe_request(SendOpcode opcode, const Be32& length, ibv_wc& wc) {
  using enum SendOpcode;
  const auto is = [&](ibv_wc_opcode kind, uint32_t bytes = 0) {
    std::tie(wc.opcode, wc.byte_len) = std::pair(kind, bytes);
  };
  switch (opcode) {
    case write:
    case write_immediate: return is(IBV_WC_RDMA_WRITE);
    case read: return is(IBV_WC_RDMA_READ, length);
    case compare_swap: return is(IBV_WC_COMP_SWAP, sizeof(uint64_t));
    case fetch_add: return is(IBV_WC_FETCH_ADD, sizeof(uint64_t));
    case bind: return is(IBV_WC_BIND_MW);
    case invalidate: return is(IBV_WC_LOCAL_INV);
    default: return is(IBV_WC_SEND);
  }
}

// A completion queue. One thread at a time uses it.
//
// A completion that is removed leaves a hole, which polls skip. A large ring has spare entries for holes, and
// closes them only when those are used up, so that removing takes constant time on average.
class CompletionRing : NonMovable {
 public:
  struct Ties {
    uint32_t uar, eq, error_eq;
    bool infiniband;
  };

  CompletionRing(Hca& hca, uint32_t least_entries, const Ties& ties);

  [[nodiscard]] uint32_t number() const { return static_cast<uint32_t>(number_.start()); }
  // The card keeps one entry spare.
  [[nodiscard]] uint32_t capacity() const { return entries_ - 1 - most_holes_; }
  [[nodiscard]] uint32_t consumed() const { return static_cast<uint32_t>(consumed_); }
  [[nodiscard]] bool has(uint64_t index) const {
    return has_arrived(at(index).back(), static_cast<uint32_t>(index), hca_.pass_bit(entries_));
  }

  // Shows `take` up to `most`, in the family's own form, and gives their places back to the card. It refuses
  // one that is of no request with false.
  template <Family kFamily, class Take>
  size_t drain(size_t most, Take take) {
    if (distrusted_) [[unlikely]]
      return 0;
    if (holes_ != 0) [[unlikely]]
      return drain_past_holes(most, take);
    // In registers, since any store of `take` might change a member.
    uint8_t* const first = at(0).data();
    const uint32_t entries = entries_, log_stride = kFamily == Family::connectx ? log_stride_ : 5;
    size_t count = 0;
    for (uint32_t index = consumed(); count < most; ++index, ++count) {
      auto& entry = view<Entry>(first + (size_t{index & (entries - 1)} << log_stride));
      if (!has_arrived(entry.back(), index, kFamily == Family::connectx ? entries : 0)) break;
      if (!take(entry.data(), count)) [[unlikely]] {
        distrust();
        break;
      }
      if constexpr (kFamily == Family::infinihost) give_back(entry.back());
    }
    if (count != 0) release(static_cast<uint32_t>(count));
    return count;
  }
  // The same, for all that are waiting.
  void drain(const std::function<void(const Completion&)>& take);

  // Shows `discard` each completion that it removes.
  void remove_of_qp(uint32_t number, const std::function<void(const Completion&)>& discard) {
    remove(number, discard);
  }
  void remove_of_xrc_srq(uint32_t number) {
    remove(kOfXrcSrq | number, [](const Completion&) {});
  }
  void resize(uint32_t least_entries);
  // A card that makes completions up may as well write anywhere, so it is given up.
  [[gnu::cold]] void distrust();
  // Asks for an event when a completion follows the `ignored` entries that are occupied.
  void arm(bool solicited_only, uint32_t ignored);
  void note_event() { ++sequence_; }
  // By completions or holes.
  [[nodiscard]] uint32_t occupied();
  [[nodiscard]] uint32_t waiting() { return occupied() - holes_; }

 private:
  using Entry = std::array<uint8_t, 32>;
  static constexpr uint64_t kOfXrcSrq = uint64_t{1} << 32;

  // In both families an entry starts with its QP's number. No poll group has QP 0, so that marks a hole.
  static Be32& qp_word_of(Entry& entry) { return view<Be32>(entry.data()); }
  static bool is_hole(Entry& entry) { return qp_word_of(entry) == 0; }
  template <class Take>
  size_t drain_past_holes(size_t most, Take take) {
    size_t count = 0;
    uint64_t index = consumed_;
    for (; count < most && index - consumed_ < entries_ && has(index); ++index) {
      if (holes_ != 0 && is_hole(at(index))) {
        --holes_;
      } else if (take(at(index).data(), count)) {
        ++count;
      } else {
        distrust();
        break;
      }
    }
    discard(static_cast<uint32_t>(index - consumed_));
    return count;
  }
  void remove(uint64_t owner, const std::function<void(const Completion&)>& on_removal);
  void close_holes();
  void move_to_ring_of(uint32_t entries);

  // In an entry of 64 bytes, the completion is the second half.
  [[nodiscard]] Entry& at(const Ring& ring, uint32_t entries, uint64_t index) const {
    return view<Entry>(ring.data() + ((size_t{index & (entries - 1)} + 1) << log_stride_) - sizeof(Entry));
  }
  [[nodiscard]] Entry& at(uint64_t index) const { return at(*ring_, entries_, index); }
  [[nodiscard]] Completion read(uint64_t index) const {
    return hca_.read_completion(at(index).data(), ties_.infiniband);
  }
  void copy(uint64_t from, const Ring& ring, uint32_t entries, uint64_t to);
  void release(uint32_t count) {
    pci::observe_from_device();
    consumed_ += count;
    consumer_->set(consumed() & index_mask_);
  }
  void discard(uint32_t count);
  Lease hand_over();

  Hca& hca_;
  Ties ties_;
  uint32_t entries_, index_mask_, sequence_ = 1;
  uint64_t consumed_ = 0;
  uint8_t log_stride_;
  bool distrusted_ = false;
  Number number_;
  std::unique_ptr<Ring> ring_;
  std::unique_ptr<Record> consumer_, alarm_;
  uint32_t most_holes_, holes_ = 0;
  uint64_t arrived_ = 0;  // all before this index are known to have arrived
  CqIndex index_;
  Lease lease_;
};

}  // namespace rdmapmd::mellanox
