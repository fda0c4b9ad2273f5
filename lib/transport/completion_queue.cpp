// What a CQ does off the data path.
#include "transport/completion_queue.h"

namespace rdmapmd::transport {

void CompletionQueue::resize(uint32_t capacity) {
  const uint32_t mask = std::bit_ceil(capacity) - 1;
  Storage entries(entries_.memory(), (size_t{mask} + 1) * sizeof(Entry));
  CqIndex index(capacity);
  close_holes();
  for (uint64_t i = head_; i != tail_; ++i) entries.at<Entry>((i & mask) * sizeof(Entry)) = at(i);
  entries_.swap(entries);
  index_ = std::move(index);
  mask_ = mask;
  if (capacity_ != 0) capacity_ = capacity;
}

void CompletionQueue::close_holes() {
  if (holes_ == 0) return;
  uint64_t kept = head_;
  for (uint64_t i = head_; i != tail_; ++i)
    if (!at(i).is_hole()) at(kept++) = at(i);
  tail_ = kept;
  holes_ = 0;
  index_.clear(head_);
}

[[gnu::noinline]] bool CompletionQueue::make_room() {
  close_holes();
  if (size() < capacity_) return true;
  if (capacity_ != 0) listener_.on_event(IBV_EVENT_CQ_ERR);
  capacity_ = 0;
  return false;
}

[[gnu::noinline]] uint32_t CompletionQueue::poll_past_holes(std::span<ibv_wc> completions) {
  uint32_t count = 0;
  for (; head_ != tail_ && count < completions.size(); ++head_) {
    if (at(head_).is_hole())
      --holes_;
    else
      at(head_).hand_out(completions[count++]);
  }
  return count;
}

}  // namespace rdmapmd::transport
