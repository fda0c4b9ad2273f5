// The CQ's slow paths: resizing, overrun, and skipping the CQEs that were removed.
#include "transport/completion_queue.h"

namespace rdmapmd::transport {

void CompletionQueue::resize(uint32_t capacity) {
  const uint32_t mask = std::bit_ceil(capacity) - 1;
  Storage cqes(cqes_.memory(), (size_t{mask} + 1) * sizeof(Cqe));
  CqIndex index(capacity);
  compact();
  for (uint64_t i = head_; i != tail_; ++i) cqes.at<Cqe>((i & mask) * sizeof(Cqe)) = at(i);
  cqes_.swap(cqes);
  index_ = std::move(index);
  mask_ = mask;
  if (capacity_ != 0) capacity_ = capacity;
}

void CompletionQueue::compact() {
  if (removed_ == 0) return;
  uint64_t kept = head_;
  for (uint64_t i = head_; i != tail_; ++i)
    if (!at(i).is_removed()) at(kept++) = at(i);
  tail_ = kept;
  removed_ = 0;
  index_.clear(head_);
}

[[gnu::noinline]] bool CompletionQueue::make_room() {
  compact();
  if (size() < capacity_) return true;
  if (capacity_ != 0) listener_.on_event(IBV_EVENT_CQ_ERR);
  capacity_ = 0;
  return false;
}

[[gnu::noinline]] uint32_t CompletionQueue::poll_skipping_removed(std::span<ibv_wc> completions) {
  uint32_t count = 0;
  for (; head_ != tail_ && count < completions.size(); ++head_) {
    if (at(head_).is_removed())
      --removed_;
    else
      at(head_).consume(completions[count++]);
  }
  return count;
}

}  // namespace rdmapmd::transport
