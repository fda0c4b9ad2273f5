#include "transport/receive_queue.h"

namespace rdmapmd::transport {

ReceiveQueue::ReceiveQueue(std::pmr::memory_resource& memory, const Options& options)
    : room_(options.capacity), options_(options), memory_(memory) {
  resize(options.capacity);
}

ReceiveQueue::~ReceiveQueue() { clear(); }

void ReceiveQueue::resize(uint32_t capacity) {
  if (capacity > slots_) {
    const size_t stride = sizeof(RecvWqe) + options_.max_sge * sizeof(ibv_sge);
    const uint32_t added = capacity - slots_;
    const Storage& chunk = chunks_.emplace_front(memory_, added * stride);
    for (size_t i = added; i-- > 0;) release(chunk.at<RecvWqe>(i * stride));
    slots_ = capacity;
  }
  room_ = capacity - in_use();
  options_.capacity = capacity;
}

void ReceiveQueue::abandon(RecvWqe& wqe) {
  reclaim_slot(wqe.wr_id);
  release(wqe);
}

void ReceiveQueue::discard(const CompletionQueue::Cqe& cqe) {
  if (cqe.room == &room_) reclaim_slot(cqe.wc.wr_id);
}

void ReceiveQueue::remove_completions(CompletionQueue& cq) {
  cq.remove(CompletionQueue::owner_of_xrc_srq(&room_),
            [this](const CompletionQueue::Cqe& cqe) { reclaim_slot(cqe.wc.wr_id); });
}

void ReceiveQueue::clear() {
  limit_ = 0;
  while (RecvWqe* wqe = take()) abandon(*wqe);
}

void ReceiveQueue::reclaim_slot(uint64_t wr_id) {
  if (options_.reclaim != nullptr) options_.reclaim(wr_id);
  ++room_;
}

}  // namespace rdmapmd::transport
