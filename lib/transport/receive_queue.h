#pragma once

#include <forward_list>

#include "support/verbs_rules.h"
#include "transport/completion_queue.h"
#include "transport/keys.h"
#include "wire/packet.h"

namespace rdmapmd::transport {

// A posted receive. Its scatter list follows it in memory.
struct Receive {
  Receive* next;
  uint64_t wr_id;
  uint64_t capacity;

  ibv_sge* scatter_list() { return reinterpret_cast<ibv_sge*>(this + 1); }
};

// The receives of one QP, or of all the QPs on an SRQ. Several QPs hold receives at once and finish in any
// order, so slots are linked, not kept in a ring.
class alignas(kCacheLine) ReceiveQueue : NonMovable {
 public:
  struct Options {
    PdId pd;
    uint32_t capacity;
    uint32_t max_sge;
    Listener* listener = nullptr;  // an SRQ has one
    unsigned wc_flags = 0;         // set in every completion
    // Gets the receives whose completions the application will never see.
    void (*reclaim)(uint64_t wr_id) = nullptr;
    // Swaps a receive's buffer with a frame's, in which the message begins at `data`, if that can be done.
    bool (*exchange)(uint64_t& wr_id, void*& buffer, const uint8_t* data) = nullptr;
  };

  ReceiveQueue(std::pmr::memory_resource& memory, const Options& options);
  ~ReceiveQueue();

  [[nodiscard]] PdId pd() const { return options_.pd; }
  [[nodiscard]] bool shared() const { return options_.listener != nullptr; }
  [[nodiscard]] uint32_t room() const { return room_; }
  [[nodiscard]] uint32_t in_use() const { return options_.capacity - room_; }
  // Posted and not yet taken.
  [[nodiscard]] uint32_t waiting() const { return waiting_; }
  [[nodiscard]] uint32_t limit() const { return limit_; }

  [[nodiscard]] bool next_is_shorter_than(uint32_t size) const {
    return waiting_ != 0 && oldest_->capacity < size;
  }

  void arm(uint32_t limit) { limit_ = limit; }
  // Needs `capacity` >= in_use(). Shrinking frees no memory, since QPs point to the receives that they hold.
  void resize(uint32_t capacity);
  void raise_fault() const { options_.listener->on_event(IBV_EVENT_SRQ_ERR); }

  // 0 or an errno.
  int post(const ibv_recv_wr& request) {
    if (static_cast<uint32_t>(request.num_sge) > options_.max_sge) return EINVAL;
    if (room_ == 0) return ENOMEM;
    Receive& receive = *free_;
    free_ = receive.next;
    receive = {.next = nullptr, .wr_id = request.wr_id, .capacity = 0};
    for (ibv_sge* to = receive.scatter_list(); const PackedSge& sge : sges_of(request)) {
      *to++ = {sge.addr, sge.length, sge.lkey};
      receive.capacity += sge.length;
    }
    (waiting_ == 0 ? oldest_ : newest_->next) = &receive;
    newest_ = &receive;
    ++waiting_;
    --room_;
    return 0;
  }

  // Stops at the first failure, and returns how many it posted.
  size_t post(std::span<const ibv_recv_wr> requests, int& error) {
    size_t posted = 0;
    for (error = 0; posted < requests.size() && (error = post(requests[posted])) == 0;) ++posted;
    return posted;
  }

  // The oldest receive, or null. The caller holds it until complete() or abandon().
  Receive* take() {
    if (waiting_ == 0) return nullptr;
    Receive* receive = oldest_;
    oldest_ = receive->next;
    if (--waiting_ < limit_) [[unlikely]] {
      limit_ = 0;
      options_.listener->on_event(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return receive;
  }

  // For a whole message in one packet. If this succeeds, it needs no copy.
  bool exchange(Receive& receive, const wire::Packet& packet, const uint8_t* data) const {
    return options_.exchange != nullptr && packet.buffer != nullptr &&
           options_.exchange(receive.wr_id, *packet.buffer, data);
  }

  // Returns the completion for the caller to add to, or null if the CQ has overrun. Errors count as
  // solicited.
  ibv_wc* complete(Receive& receive, CompletionQueue& cq, uint32_t qp_number, ibv_wc_status status,
                   bool solicited = true) {
    ibv_wc* wc = cq.push(room_, 1, solicited);
    if (wc == nullptr) [[unlikely]] {
      abandon(receive);
      return nullptr;
    }
    wc->wr_id = receive.wr_id;
    wc->status = status;
    wc->opcode = IBV_WC_RECV;
    wc->qp_num = qp_number;
    wc->wc_flags = options_.wc_flags;
    release(receive);
    return wc;
  }

  void abandon(Receive& receive);
  // Frees the slot of a completion that was removed from its CQ, if the slot is one of ours.
  void discard(const CompletionQueue::Entry& entry);
  // Of an XRC SRQ.
  void remove_completions(CompletionQueue& cq);
  void clear();

 private:
  void release(Receive& receive) {
    receive.next = free_;
    free_ = &receive;
  }
  void forget(uint64_t wr_id);

  Receive* oldest_ = nullptr;
  Receive* newest_ = nullptr;
  Receive* free_ = nullptr;
  uint32_t waiting_ = 0;
  uint32_t room_;
  uint32_t limit_ = 0;
  uint32_t slots_ = 0;
  Options options_;
  std::pmr::memory_resource& memory_;
  std::forward_list<Storage> chunks_;
};

}  // namespace rdmapmd::transport
