#pragma once

#include "rdmapmd_config.h"
#include "transport/completion_queue.h"
#include "wire/opcode.h"
#include "wire/psn.h"

namespace rdmapmd::transport {

// A posted send, write, read or atomic. Its gather list, inline data or Atomic follows it in memory.
struct SendRequest {
  struct Atomic {
    ibv_sge result;  // first, so that it is also the gather list
    uint64_t swap_or_add;
    uint64_t compare;
  };

  uint64_t wr_id;
  uint64_t remote_address;
  uint32_t rkey;
  uint32_t length;
  uint32_t immediate;
  wire::Psn first_psn;
  uint32_t packets;  // the sequence numbers that it takes
  wire::Operation operation;
  uint8_t flags;  // IBV_SEND_*
  bool has_immediate;

  // Reads and atomics complete by their own responses, never by an ACK.
  [[nodiscard]] bool fetches() const { return operation >= wire::Operation::read; }
  [[nodiscard]] bool has(ibv_send_flags flag) const { return (flags & flag) != 0; }

  template <class Body>
  Body* body() {
    return reinterpret_cast<Body*>(this + 1);
  }
};

// A ring of requests. Indexes count every request ever posted, and wrap at 2^32.
class SendQueue {
 public:
  struct Options {
    uint32_t capacity;
    uint32_t max_sge;
    uint32_t max_inline;
    bool signal_all;
  };

  SendQueue(std::pmr::memory_resource& memory, const Options& options, CompletionQueue& cq);

  // The inline data that fits in the entries that `options` call for.
  static uint32_t inline_room(const Options& options);

  [[nodiscard]] uint32_t head() const { return head_; }
  [[nodiscard]] uint32_t tail() const { return tail_; }
  [[nodiscard]] bool empty() const { return head_ == tail_; }
  [[nodiscard]] CompletionQueue& cq() const { return cq_; }
  SendRequest& operator[](uint32_t index) const {
    return entries_.at<SendRequest>(size_t{index & mask_} * stride_);
  }

  // 0 or an errno. The caller numbers the new request's packets.
  int push(const ibv_send_wr& wr);
  // Completes the oldest request. False if the CQ has overrun.
  bool retire(ibv_wc_status status, uint32_t qp_number) {
    const SendRequest& request = (*this)[head_++];
    return (status == IBV_WC_SUCCESS && !request.has(IBV_SEND_SIGNALED)) ||
           report(request, status, qp_number);
  }
  // The caller has removed this queue's completions from the CQ.
  void clear();

 private:
  int describe(const ibv_send_wr& wr, SendRequest& request) const;
  bool report(const SendRequest& request, ibv_wc_status status, uint32_t qp_number);

  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t reported_ = 0;  // requests before this have a completion that frees their slots
  uint32_t room_;
  uint32_t mask_;
  uint16_t stride_;
  uint8_t max_sge_;
  uint8_t forced_flags_;
  CompletionQueue& cq_;
  Storage entries_;
  uint32_t capacity_;
};

inline int SendQueue::push(const ibv_send_wr& wr) {
  if (static_cast<uint32_t>(wr.num_sge) > max_sge_) return EINVAL;
  if (room_ == 0) return ENOMEM;
  if (const int error = describe(wr, (*this)[tail_]); error != 0) return error;
  ++tail_;
  --room_;
  return 0;
}

}  // namespace rdmapmd::transport
