#pragma once

#include <bit>
#include <span>

#include "rdmapmd_config.h"
#include "support/cq_index.h"
#include "support/storage.h"
#include "transport/context.h"

namespace rdmapmd::transport {

class CompletionQueue {
 public:
  // As on a card, a work request keeps its slot until its completion is polled. So a CQ that is as large
  // as its work queues cannot overrun.
  struct alignas(kCacheLine) Entry {
    [[nodiscard]] bool is_hole() const { return room == nullptr; }
    void hand_out(ibv_wc& to) const {
      to = wc;
      *room += slots;
    }

    ibv_wc wc;
    uint32_t* room;  // of the work queue
    uint32_t slots;  // that polling gives back
  };

  CompletionQueue(std::pmr::memory_resource& memory, uint32_t capacity, Listener& listener)
      : mask_(std::bit_ceil(capacity) - 1),
        capacity_(capacity),
        entries_(memory, (size_t{mask_} + 1) * sizeof(Entry)),
        listener_(listener),
        index_(capacity) {}

  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(tail_ - head_) - holes_; }

  enum class Arming : uint8_t { off, solicited, any };
  void arm(Arming arming) { arming_ = std::max(arming_, arming); }

  // Needs `capacity` >= size(). Throws std::bad_alloc, and then changes nothing.
  void resize(uint32_t capacity);

  // A cleared completion, to be filled in where it lies: a copy of fields that were just stored would stall.
  // Null if the queue has overrun. It then takes no more, but what it holds can be polled.
  [[nodiscard]] ibv_wc* push(uint32_t& room, uint32_t slots, bool solicited) {
    if (tail_ - head_ >= capacity_ && !make_room()) [[unlikely]]
      return nullptr;
    if (arming_ != Arming::off && (solicited || arming_ == Arming::any)) [[unlikely]] {
      arming_ = Arming::off;
      listener_.on_notification();
    }
    Entry& entry = at(tail_++);
    entry.wc = {};
    entry.room = &room;
    entry.slots = slots;
    return &entry.wc;
  }

  uint32_t poll(std::span<ibv_wc> completions) {
    if (holes_ != 0) [[unlikely]]
      return poll_past_holes(completions);
    const uint64_t head = head_;
    const auto count = static_cast<uint32_t>(std::min<uint64_t>(completions.size(), tail_ - head));
    for (uint32_t i = 0; i < count; ++i) at(head + i).hand_out(completions[i]);
    head_ = head + count;
    return count;
  }

  // A completion belongs to its QP, but that of an XRC target to the SRQ whose `room` it names.
  static uint64_t owner_of_xrc_srq(const uint32_t* room) {
    return reinterpret_cast<uintptr_t>(room) | uint64_t{1} << 63;
  }

  // Takes out the completions of a QP, or of an owner_of_xrc_srq(), and shows each to `discard`. They leave
  // holes, so that the time does not depend on how many others there are.
  template <class Discard>
  void remove(uint64_t owner, Discard discard) {
    index_.extract(
        owner, head_, tail_, [this](uint64_t position) { return owner_of(at(position)); },
        [&](uint64_t position) {
          discard(at(position));
          at(position).room = nullptr;
          ++holes_;
        });
  }

 private:
  static uint64_t owner_of(const Entry& entry) {
    if (entry.is_hole()) return CqIndex::kNoOwner;
    return entry.wc.qp_num >> config::kIndexBits == config::kTargetSlot ? owner_of_xrc_srq(entry.room)
                                                                        : entry.wc.qp_num;
  }

  Entry& at(uint64_t position) { return entries_.at<Entry>((position & mask_) * sizeof(Entry)); }
  void close_holes();
  bool make_room();
  uint32_t poll_past_holes(std::span<ibv_wc> completions);

  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint32_t holes_ = 0;  // between the two
  uint32_t mask_;
  uint32_t capacity_;
  Arming arming_ = Arming::off;
  Storage entries_;
  Listener& listener_;
  CqIndex index_;
};

}  // namespace rdmapmd::transport
