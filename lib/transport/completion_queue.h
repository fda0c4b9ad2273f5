#pragma once

#include <bit>
#include <span>

#include "support/storage.h"
#include "transport/context.h"

namespace rdmapmd::transport {

class CompletionQueue {
 public:
  // As on a card, a work request keeps its slot until its completion is polled. So a CQ that is as large
  // as its work queues cannot overrun.
  struct alignas(kCacheLine) Entry {
    ibv_wc wc;
    uint32_t* room;  // of the work queue
    uint32_t slots;  // that polling gives back
  };

  CompletionQueue(std::pmr::memory_resource& memory, uint32_t capacity, Listener& listener)
      : mask_(std::bit_ceil(capacity) - 1),
        capacity_(capacity),
        entries_(memory, (size_t{mask_} + 1) * sizeof(Entry)),
        listener_(listener) {}

  [[nodiscard]] uint32_t size() const { return tail_ - head_; }

  enum class Alarm : uint8_t { off, solicited, any };
  void arm(Alarm alarm) { alarm_ = std::max(alarm_, alarm); }

  // Needs `capacity` >= size(). Throws std::bad_alloc, and then changes nothing.
  void resize(uint32_t capacity) {
    const uint32_t mask = std::bit_ceil(capacity) - 1;
    Storage entries(entries_.memory(), (size_t{mask} + 1) * sizeof(Entry));
    for (uint32_t i = head_; i != tail_; ++i) entries.at<Entry>((i & mask) * sizeof(Entry)) = at(i);
    entries_.swap(entries);
    mask_ = mask;
    if (capacity_ != 0) capacity_ = capacity;
  }

  // A cleared completion, to be filled in where it lies: a copy of fields that were just stored would stall.
  // Null if the queue has overrun. It then takes no more, but what it holds can be polled.
  [[nodiscard]] ibv_wc* push(uint32_t& room, uint32_t slots, bool solicited) {
    if (size() >= capacity_) [[unlikely]] {
      if (capacity_ != 0) listener_.on_event(IBV_EVENT_CQ_ERR);
      capacity_ = 0;
      return nullptr;
    }
    if (alarm_ != Alarm::off && (solicited || alarm_ == Alarm::any)) [[unlikely]] {
      alarm_ = Alarm::off;
      listener_.on_notification();
    }
    Entry& entry = at(tail_++);
    entry.wc = {};
    entry.room = &room;
    entry.slots = slots;
    return &entry.wc;
  }

  uint32_t poll(std::span<ibv_wc> completions) {
    const auto count = static_cast<uint32_t>(std::min<size_t>(completions.size(), size()));
    const uint32_t head = head_;
    for (uint32_t i = 0; i < count; ++i) {
      const Entry& entry = at(head + i);
      completions[i] = entry.wc;
      *entry.room += entry.slots;
    }
    head_ = head + count;
    return count;
  }

  // Takes out the completions that `is_doomed` picks, and shows each to `discard`.
  template <class Pick, class Discard>
  void remove(Pick is_doomed, Discard discard) {
    uint32_t kept = head_;
    for (uint32_t i = head_; i != tail_; ++i) {
      if (is_doomed(at(i)))
        discard(at(i));
      else
        at(kept++) = at(i);
    }
    tail_ = kept;
  }

 private:
  Entry& at(uint32_t index) { return entries_.at<Entry>((index & mask_) * sizeof(Entry)); }

  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t mask_;
  uint32_t capacity_;
  Alarm alarm_ = Alarm::off;
  Storage entries_;
  Listener& listener_;
};

}  // namespace rdmapmd::transport
