#pragma once

#include "rdmapmd_config.h"
#include "support/prefetch.h"
#include "support/verbs_rules.h"
#include "transport/completion_queue.h"
#include "transport/connection.h"
#include "transport/send_request.h"

namespace rdmapmd::transport {

// A ring of requests. Indexes count every request ever posted, and wrap at 2^32.
class SendQueue {
 public:
  struct Options {
    uint32_t capacity;
    uint32_t max_sge;
    uint32_t max_inline;
    bool signal_all;
    Router* router = nullptr;  // datagrams and XRC need one
  };

  SendQueue(std::pmr::memory_resource& memory, const Options& options, wire::Service service,
            CompletionQueue* cq);

  // The inline data that fits in the entries that `options` call for.
  static uint32_t inline_room(const Options& options);

  [[nodiscard]] uint32_t head() const { return head_; }
  [[nodiscard]] uint32_t tail() const { return tail_; }
  [[nodiscard]] bool empty() const { return head_ == tail_; }
  [[nodiscard]] CompletionQueue* cq() const { return cq_; }
  [[nodiscard]] Router& router() const { return *router_; }
  [[nodiscard]] BackPressure* back_pressure_to(uint32_t srq) const {
    return router_ != nullptr ? router_->back_pressure_to(srq) : nullptr;
  }
  [[nodiscard]] Router::PeerState state_of_peer(const wire::Route& route, uint32_t srq) const {
    return router_ != nullptr ? router_->state_of_peer(route, srq) : Router::PeerState::unknown;
  }
  SendRequest& operator[](uint32_t index) const {
    return entries_.at<SendRequest>(size_t{index & mask_} * stride_);
  }
  [[nodiscard]] Destination& destination_of(uint32_t index) const { return trailer<Destination>(index); }
  [[nodiscard]] uint32_t& srq_of(uint32_t index) const { return trailer<uint32_t>(index); }

  // Starts loading the oldest requests, which have gone cold if many QPs take turns.
  void prefetch(uint32_t count) const {
    for (uint32_t i = 0; i < std::min(count, 16U); ++i) __builtin_prefetch(&(*this)[head_ + i]);
  }

  void prefetch_tail() const { prefetch_for_writing(&(*this)[tail_]); }

  // Writes a request to the slot at the tail. 0 or an errno.
  int prepare(const ibv_send_wr& wr, const Connection& connection);
  void push_prepared() {
    ++tail_;
    --room_;
  }
  const SendRequest& retract() {
    ++room_;
    return (*this)[--tail_];
  }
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
    Work work;
    wire::Ending ending;
  };

  static constexpr auto kMeanings = [] {
    std::array<Meaning, IBV_WR_ATOMIC_WRITE + 1> table{};
    table.fill({Work::unknown});
    table[IBV_WR_RDMA_WRITE] = {Work::write};
    table[IBV_WR_RDMA_WRITE_WITH_IMM] = {Work::write, wire::Ending::immediate};
    table[IBV_WR_SEND] = {Work::send};
    table[IBV_WR_SEND_WITH_IMM] = {Work::send, wire::Ending::immediate};
    table[IBV_WR_SEND_WITH_INV] = {Work::send, wire::Ending::invalidate};
    table[IBV_WR_RDMA_READ] = {Work::read};
    table[IBV_WR_ATOMIC_CMP_AND_SWP] = {Work::compare_swap};
    table[IBV_WR_ATOMIC_FETCH_AND_ADD] = {Work::fetch_add};
    table[IBV_WR_ATOMIC_WRITE] = {Work::atomic_write};
    table[IBV_WR_BIND_MW] = {Work::bind};
    table[IBV_WR_LOCAL_INV] = {Work::invalidate};
    return table;
  }();

  template <class Trailer>
  [[nodiscard]] Trailer& trailer(uint32_t index) const {
    return entries_.at<Trailer>((size_t{index & mask_} + 1) * stride_ - sizeof(Trailer));
  }

  int prepare_unusual(const ibv_send_wr& wr, const Connection& connection, SendRequest& request) const;
  int prepare_datagram(const ibv_send_wr& wr, const Connection& connection, SendRequest& request) const;
  bool report(const SendRequest& request, ibv_wc_status status, uint32_t qp_number);

  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t reported_ = 0;  // requests before this have a completion that frees their slots
  uint32_t room_;
  uint32_t mask_;
  uint16_t stride_;
  uint8_t max_sge_;
  uint8_t forced_flags_;
  CompletionQueue* cq_;  // an XRC target has none, and no room either
  Storage entries_;
  uint32_t capacity_;
  uint32_t max_inline_;
  Router* router_;
};

inline int SendQueue::prepare(const ibv_send_wr& wr, const Connection& connection) {
  constexpr unsigned kKnownFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
  if (static_cast<uint32_t>(wr.num_sge) > max_sge_) return EINVAL;
  if (room_ == 0) return ENOMEM;
  if (static_cast<uint32_t>(wr.opcode) >= kMeanings.size()) return EOPNOTSUPP;
  SendRequest& request = (*this)[tail_];
  uint64_t length = 0;
  // Field by field, as the caller has just stored them: a wider load would stall.
  for (auto* to = request.body<ibv_sge>(); const PackedSge& sge : sges_of(wr)) {
    *to++ = {sge.addr, sge.length, sge.lkey};
    length += sge.length;
  }
  if (length > config::kMaxMessageSize || (wr.send_flags & ~kKnownFlags) != 0) return EINVAL;

  request.wr_id = wr.wr_id;
  request.remote_address = wr.wr.rdma.remote_addr;
  request.operand = wr.imm_data;
  request.rkey = wr.wr.rdma.rkey;
  request.length = static_cast<uint32_t>(length);
  request.work = kMeanings[wr.opcode].work;
  request.ending = kMeanings[wr.opcode].ending;
  request.flags = static_cast<uint8_t>(wr.send_flags | forced_flags_);
  if (connection.is_xrc()) srq_of(tail_) = wr.qp_type.xrc.remote_srqn & wire::kQpNumberMask;
  const bool usual = !request.has(IBV_SEND_INLINE) && wr.opcode <= IBV_WR_RDMA_READ && connection.reliable();
  return usual ? 0 : prepare_unusual(wr, connection, request);
}

}  // namespace rdmapmd::transport
