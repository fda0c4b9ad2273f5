#pragma once

#include <bit>
#include <span>

#include "rdmapmd_config.h"
#include "support/cq_index.h"
#include "support/storage.h"
#include "transport/context.h"

namespace rdmapmd::transport {

// A completion queue: a ring of CQEs that one thread both fills and polls.
class CompletionQueue {
 public:
  // As on an HCA, a WQE keeps its slot in the work queue until its CQE is polled. So a CQ that is as large as
  // its work queues cannot overrun.
  struct alignas(kCacheLine) Cqe {
    [[nodiscard]] bool is_removed() const { return room == nullptr; }
    void consume(ibv_wc& to) const {
      to = wc;
      *room += slots;
    }

    ibv_wc wc;
    uint32_t* room;  // the work queue's count of free slots, or null in a removed CQE
    uint32_t slots;  // how many slots polling this CQE frees
  };

  CompletionQueue(std::pmr::memory_resource& memory, uint32_t capacity, Listener& listener)
      : mask_(std::bit_ceil(capacity) - 1),
        capacity_(capacity),
        cqes_(memory, (size_t{mask_} + 1) * sizeof(Cqe)),
        listener_(listener),
        index_(capacity) {}

  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(tail_ - head_) - removed_; }

  // Arming as by ibv_req_notify_cq(): the next solicited CQE, or any next CQE, raises one completion event.
  enum class Arming : uint8_t { off, solicited, any };
  void arm(Arming arming) { arming_ = std::max(arming_, arming); }

  // `capacity` must be at least size(). On std::bad_alloc the CQ is unchanged.
  void resize(uint32_t capacity);

  // Adds a CQE and returns its zeroed work completion. The caller fills it in place, because copying fields
  // that were just stored would stall the CPU. Returns null if the CQ has overrun. It then accepts no more
  // CQEs, but those that it holds can be polled.
  [[nodiscard]] ibv_wc* push(uint32_t& room, uint32_t slots, bool solicited) {
    if (may_be_full() && !make_room()) [[unlikely]]
      return nullptr;
    return &push_with_room(room, slots, solicited);
  }
  [[nodiscard]] bool may_be_full() const { return tail_ - head_ >= capacity_; }
  ibv_wc& push_with_room(uint32_t& room, uint32_t slots, bool solicited) {
    if (arming_ != Arming::off && (solicited || arming_ == Arming::any)) [[unlikely]] {
      arming_ = Arming::off;
      listener_.on_completion_event();
    }
    Cqe& cqe = at(tail_++);
    clear(cqe.wc);
    cqe.room = &room;
    cqe.slots = slots;
    return cqe.wc;
  }

  uint32_t poll(std::span<ibv_wc> completions) {
    if (removed_ != 0) [[unlikely]]
      return poll_skipping_removed(completions);
    const uint64_t head = head_;
    if (head == tail_) return 0;
    const auto count = static_cast<uint32_t>(std::min<uint64_t>(completions.size(), tail_ - head));
    const uint32_t before_wrap = std::min(count, mask_ + 1 - (static_cast<uint32_t>(head) & mask_));
    for (const Cqe* cqe = &at(head); ibv_wc & wc : completions.first(before_wrap)) cqe++->consume(wc);
    for (uint32_t i = before_wrap; i < count; ++i) at(head + i).consume(completions[i]);
    head_ = head + count;
    return count;
  }

  // The owner of a CQE is its QP number. The CQEs of an XRC target belong to the SRQ instead, which is
  // identified by the address of its count of free slots.
  static uint64_t owner_of_xrc_srq(const uint32_t* room) {
    return reinterpret_cast<uintptr_t>(room) | uint64_t{1} << 63;
  }

  // Removes the CQEs of a QP number or an owner_of_xrc_srq(), and passes each to `discard`. They are only
  // marked as removed, so the cost does not depend on how many other CQEs the CQ holds.
  template <class Discard>
  void remove(uint64_t owner, Discard discard) {
    index_.extract(
        owner, head_, tail_, [this](uint64_t position) { return owner_of(at(position)); },
        [&](uint64_t position) {
          discard(at(position));
          at(position).room = nullptr;
          ++removed_;
        });
  }

 private:
  static uint64_t owner_of(const Cqe& cqe) {
    if (cqe.is_removed()) return CqIndex::kNoOwner;
    return cqe.wc.qp_num >> config::kQpIndexBits == config::kXrcTargetSlot ? owner_of_xrc_srq(cqe.room)
                                                                           : cqe.wc.qp_num;
  }

  // For `wc = {}`, GCC uses a slow string instruction wherever it guesses that the code is cold.
  static void clear(ibv_wc& wc) {
    using Vector [[gnu::vector_size(16), gnu::may_alias]] = uint64_t;
    static_assert(sizeof wc == 3 * sizeof(Vector));
    auto* to = reinterpret_cast<Vector*>(&wc);
    to[0] = to[1] = to[2] = Vector{};
  }
  Cqe& at(uint64_t position) { return cqes_.at<Cqe>((position & mask_) * sizeof(Cqe)); }
  void compact();
  bool make_room();
  uint32_t poll_skipping_removed(std::span<ibv_wc> completions);

  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint32_t removed_ = 0;  // CQEs between head and tail that are marked as removed
  uint32_t mask_;
  uint32_t capacity_;  // 0 after an overrun
  Arming arming_ = Arming::off;
  Storage cqes_;
  Listener& listener_;
  CqIndex index_;
};

}  // namespace rdmapmd::transport
