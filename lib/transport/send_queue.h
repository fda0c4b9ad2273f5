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
  };

  uint64_t wr_id;
  uint64_t remote_address;
  uint64_t immediate_or_compare;
  uint32_t rkey;
  uint32_t length;
  wire::Psn first_psn;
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

// One with a single part takes one cache line.
static_assert(sizeof(SendRequest) + sizeof(SendRequest::Atomic) == kCacheLine);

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

  // Starts loading the oldest requests, which have gone cold if many QPs take turns.
  void prefetch(uint32_t count) const {
    for (uint32_t i = 0; i < std::min(count, 16U); ++i) __builtin_prefetch(&(*this)[head_ + i]);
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
  struct Meaning {
    wire::Operation operation;
    bool immediate;
  };

  // By ibv_wr_opcode.
  static constexpr std::array<Meaning, 7> kMeanings{{{wire::Operation::write, false},
                                                     {wire::Operation::write, true},
                                                     {wire::Operation::send, false},
                                                     {wire::Operation::send, true},
                                                     {wire::Operation::read, false},
                                                     {wire::Operation::compare_swap, false},
                                                     {wire::Operation::fetch_add, false}}};

  int describe(const ibv_send_wr& wr, SendRequest& request) const;
  int describe_body(const ibv_send_wr& wr, SendRequest& request) const;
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

inline int SendQueue::describe(const ibv_send_wr& wr, SendRequest& request) const {
  constexpr unsigned kKnownFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
  if (static_cast<uint32_t>(wr.opcode) >= kMeanings.size()) return EOPNOTSUPP;
  const std::span<const ibv_sge> list(wr.sg_list, static_cast<size_t>(wr.num_sge));
  uint64_t length = 0;
  // Field by field, as the caller has just stored them: a wider load would stall.
  for (auto* to = request.body<ibv_sge>(); const ibv_sge& sge : list) {
    *to++ = {sge.addr, sge.length, sge.lkey};
    length += sge.length;
  }
  if (length > config::kMaxMessageSize || (wr.send_flags & ~kKnownFlags) != 0) return EINVAL;

  request.wr_id = wr.wr_id;
  request.remote_address = wr.wr.rdma.remote_addr;
  request.immediate_or_compare = wr.imm_data;
  request.rkey = wr.wr.rdma.rkey;
  request.length = static_cast<uint32_t>(length);
  request.operation = kMeanings[wr.opcode].operation;
  request.has_immediate = kMeanings[wr.opcode].immediate;
  request.flags = static_cast<uint8_t>(wr.send_flags | forced_flags_);
  const bool plain = !request.has(IBV_SEND_INLINE) && request.operation <= wire::Operation::read;
  return plain ? 0 : describe_body(wr, request);
}

inline int SendQueue::push(const ibv_send_wr& wr) {
  if (static_cast<uint32_t>(wr.num_sge) > max_sge_) return EINVAL;
  if (room_ == 0) return ENOMEM;
  if (const int error = describe(wr, (*this)[tail_]); error != 0) return error;
  ++tail_;
  --room_;
  return 0;
}

}  // namespace rdmapmd::transport
