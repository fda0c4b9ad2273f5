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

  void assign(const ibv_recv_wr& wr) {
    uint64_t sum = 0;
    auto copy = [&sum, to = sges()](const PackedSge& sge) mutable {
      sum += sge.length;
      *to++ = {sge.addr, sge.length, sge.lkey};
    };
    if (wr.num_sge == 1) [[likely]]
      copy(sges_of(wr).front());
    else
      std::ranges::for_each(sges_of(wr), copy);
    wr_id = wr.wr_id;
    capacity = sum;
  }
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

  // Posts WRs in order up to the first failure, and returns how many it posted. The free WQEs are linked
  // already, so the leading ones are filled and then moved together.
  size_t post(std::span<const ibv_recv_wr> wrs, int& error) {
    const auto fitting = wrs.first(std::min<size_t>(wrs.size(), room_));
    RecvWqe *next = free_, *last = nullptr;
    auto wr = fitting.begin();
    for (const uint32_t max_sge = options_.max_sge;
         wr != fitting.end() && static_cast<uint32_t>(wr->num_sge) <= max_sge; ++wr) {
      last = std::exchange(next, next->next);
      last->assign(*wr);
    }
    const auto posted = static_cast<uint32_t>(wr - fitting.begin());
    error = posted == wrs.size()                                            ? 0
            : static_cast<uint32_t>(wrs[posted].num_sge) > options_.max_sge ? EINVAL
                                                                            : ENOMEM;
    if (last == nullptr) return 0;
    last->next = nullptr;
    (waiting_ == 0 ? oldest_ : newest_->next) = std::exchange(free_, next);
    newest_ = last;
    waiting_ += posted;
    room_ -= posted;
    return posted;
  }
  // Returns 0 or an errno.
  int post(const ibv_recv_wr& wr) {
    int error = 0;
    post({&wr, 1}, error);
    return error;
  }

  [[nodiscard]] RecvWqe* oldest() const { return oldest_; }
  // Takes the oldest WQE, or returns null. The caller holds it until complete() or abandon().
  RecvWqe* take() { return oldest_ != nullptr ? &pop() : nullptr; }
  // Takes the oldest WQE and completes it with success, in a CQ that has room. The caller finishes the CQE.
  ibv_wc& complete_oldest(CompletionQueue& cq, bool solicited) {
    RecvWqe& wqe = pop();
    return finish(wqe, cq.push_with_room(room_, 1, solicited));
  }

  [[nodiscard]] bool can_exchange() const { return options_.exchange != nullptr; }
  // Tries a zero-copy receive of a single-packet message. If it fails, the caller copies the payload.
  bool exchange(RecvWqe& wqe, const wire::Packet& packet, const uint8_t* data) const {
    return can_exchange() && packet.buffer != nullptr && options_.exchange(wqe.wr_id, *packet.buffer, data);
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
    wc->status = status;
    wc->qp_num = qp_number;
    return &finish(wqe, *wc);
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
  RecvWqe& pop() {
    RecvWqe& wqe = *oldest_;
    oldest_ = wqe.next;
    if (--waiting_ < limit_) [[unlikely]] {
      limit_ = 0;
      options_.listener->on_event(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return wqe;
  }
  ibv_wc& finish(RecvWqe& wqe, ibv_wc& wc) {
    wc.wr_id = wqe.wr_id;
    wc.opcode = IBV_WC_RECV;
    wc.wc_flags = options_.wc_flags;
    release(wqe);
    return wc;
  }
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
