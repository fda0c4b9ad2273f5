#pragma once

#include <forward_list>

#include "support/verbs_rules.h"
#include "transport/completion_queue.h"
#include "transport/keys.h"
#include "wire/packet.h"

namespace rdmapmd::transport {

// A receive WQE. Its SGEs follow it in memory.
struct RecvWqe {
  RecvWqe* next;
  uint64_t wr_id;
  uint64_t capacity;  // the sum of the SGEs' lengths

  ibv_sge* sges() { return reinterpret_cast<ibv_sge*>(this + 1); }
};

// The receive queue of one QP, or an SRQ. The QPs on an SRQ each hold a WQE while a message arrives and
// complete them in any order, so WQEs are kept in linked lists and not in a ring.
class alignas(kCacheLine) ReceiveQueue : NonMovable {
 public:
  struct Options {
    PdId pd;
    uint32_t capacity;
    uint32_t max_sge;
    Listener* listener = nullptr;  // only an SRQ has one
    unsigned wc_flags = 0;         // set in every CQE

    // Called for each WQE whose CQE the application will never see.
    void (*reclaim)(uint64_t wr_id) = nullptr;
    // Zero-copy receive: swaps the WQE's buffer with the frame's, in which the message begins at `data`.
    // Returns false if the two cannot be swapped.
    bool (*exchange)(uint64_t& wr_id, void*& buffer, const uint8_t* data) = nullptr;
  };

  ReceiveQueue(std::pmr::memory_resource& memory, const Options& options);
  ~ReceiveQueue();

  [[nodiscard]] PdId pd() const { return options_.pd; }
  [[nodiscard]] bool shared() const { return options_.listener != nullptr; }
  // How many more WRs can be posted. A WQE's slot is in use until its CQE is polled.
  [[nodiscard]] uint32_t room() const { return room_; }
  [[nodiscard]] uint32_t in_use() const { return options_.capacity - room_; }
  // The WQEs that are posted and that no QP has taken yet.
  [[nodiscard]] uint32_t waiting() const { return waiting_; }
  [[nodiscard]] uint32_t limit() const { return limit_; }

  [[nodiscard]] bool next_is_shorter_than(uint32_t size) const {
    return waiting_ != 0 && oldest_->capacity < size;
  }

  // Sets the SRQ limit. IBV_EVENT_SRQ_LIMIT_REACHED is raised once, when fewer WQEs than this are waiting.
  void arm(uint32_t limit) { limit_ = limit; }
  // `capacity` must be at least in_use(). Shrinking frees no memory, since QPs point to the WQEs that they
  // hold.
  void resize(uint32_t capacity);
  void raise_srq_error() const { options_.listener->on_event(IBV_EVENT_SRQ_ERR); }

  // Returns 0 or an errno.
  int post(const ibv_recv_wr& wr) {
    if (static_cast<uint32_t>(wr.num_sge) > options_.max_sge) return EINVAL;
    if (room_ == 0) return ENOMEM;
    RecvWqe& wqe = *free_;
    free_ = wqe.next;
    wqe = {.next = nullptr, .wr_id = wr.wr_id, .capacity = 0};
    for (ibv_sge* to = wqe.sges(); const PackedSge& sge : sges_of(wr)) {
      *to++ = {sge.addr, sge.length, sge.lkey};
      wqe.capacity += sge.length;
    }
    (waiting_ == 0 ? oldest_ : newest_->next) = &wqe;
    newest_ = &wqe;
    ++waiting_;
    --room_;
    return 0;
  }

  // Posts WRs in order up to the first failure, and returns how many it posted.
  size_t post(std::span<const ibv_recv_wr> wrs, int& error) {
    size_t posted = 0;
    for (error = 0; posted < wrs.size() && (error = post(wrs[posted])) == 0;) ++posted;
    return posted;
  }

  // Takes the oldest WQE, or returns null. The caller holds it until complete() or abandon().
  RecvWqe* take() {
    if (waiting_ == 0) return nullptr;
    RecvWqe* wqe = oldest_;
    oldest_ = wqe->next;
    if (--waiting_ < limit_) [[unlikely]] {
      limit_ = 0;
      options_.listener->on_event(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return wqe;
  }

  // Tries a zero-copy receive of a single-packet message. If it fails, the caller copies the payload.
  bool exchange(RecvWqe& wqe, const wire::Packet& packet, const uint8_t* data) const {
    return options_.exchange != nullptr && packet.buffer != nullptr &&
           options_.exchange(wqe.wr_id, *packet.buffer, data);
  }

  // Adds the WQE's CQE and returns it for the caller to finish, or returns null if the CQ has overrun. A CQE
  // with an error counts as solicited.
  ibv_wc* complete(RecvWqe& wqe, CompletionQueue& cq, uint32_t qp_number, ibv_wc_status status,
                   bool solicited = true) {
    ibv_wc* wc = cq.push(room_, 1, solicited);
    if (wc == nullptr) [[unlikely]] {
      abandon(wqe);
      return nullptr;
    }
    wc->wr_id = wqe.wr_id;
    wc->status = status;
    wc->opcode = IBV_WC_RECV;
    wc->qp_num = qp_number;
    wc->wc_flags = options_.wc_flags;
    release(wqe);
    return wc;
  }

  // Frees a WQE without a CQE.
  void abandon(RecvWqe& wqe);
  // Frees the slot of a CQE that was removed from its CQ, if the CQE is this queue's.
  void discard(const CompletionQueue::Cqe& cqe);
  // Removes the CQEs of an XRC SRQ from its CQ.
  void remove_completions(CompletionQueue& cq);
  // Abandons every waiting WQE.
  void clear();

 private:
  void release(RecvWqe& wqe) {
    wqe.next = free_;
    free_ = &wqe;
  }
  void reclaim_slot(uint64_t wr_id);

  RecvWqe* oldest_ = nullptr;
  RecvWqe* newest_ = nullptr;
  RecvWqe* free_ = nullptr;
  uint32_t waiting_ = 0;
  uint32_t room_;
  uint32_t limit_ = 0;
  uint32_t slots_ = 0;
  Options options_;
  std::pmr::memory_resource& memory_;
  std::forward_list<Storage> chunks_;
};

}  // namespace rdmapmd::transport
