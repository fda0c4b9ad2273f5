#pragma once

#include "rdmapmd_config.h"
#include "support/flush.h"
#include "support/prefetch.h"
#include "support/verbs_rules.h"
#include "transport/completion_queue.h"
#include "transport/connection.h"
#include "transport/send_wqe.h"

namespace rdmapmd::transport {

// A QP's send queue: a ring of WQEs. Its indexes count every WQE ever posted, and wrap at 2^32.
class SendQueue {
 public:
  struct Options {
    uint32_t capacity;
    uint32_t max_sge;
    uint32_t max_inline;
    bool signal_all;
    Router* router = nullptr;  // required for UD and XRC
  };

  SendQueue(std::pmr::memory_resource& memory, const Options& options, wire::Service service,
            CompletionQueue* cq);

  // The max_inline_data that a queue with these options really has.
  static uint32_t inline_room(const Options& options);

  [[nodiscard]] uint32_t head() const { return head_; }
  [[nodiscard]] uint32_t tail() const { return tail_; }
  [[nodiscard]] bool empty() const { return head_ == tail_; }
  // A WQE's slot is in use until a CQE that covers it is polled.
  [[nodiscard]] uint32_t in_use() const { return capacity_ - room_; }
  [[nodiscard]] CompletionQueue* cq() const { return cq_; }
  [[nodiscard]] Router& router() const { return *router_; }
  [[nodiscard]] BackPressure* back_pressure_to(const wire::Route& route, uint32_t srq, Time now) const {
    return router_ != nullptr ? router_->back_pressure_to(route, srq, now) : nullptr;
  }
  [[nodiscard]] Router::PeerState state_of_peer(const wire::Route& route, uint32_t srq) const {
    return router_ != nullptr ? router_->state_of_peer(route, srq) : Router::PeerState::unknown;
  }
  [[nodiscard]] Cause on_retries_exceeded(const wire::Route& route, uint32_t payload_size) const {
    return router_ != nullptr ? router_->on_retries_exceeded(route, payload_size) : Cause::none;
  }
  SendWqe& operator[](uint32_t index) const { return wqes_.at<SendWqe>(size_t{index & mask_} * stride_); }
  [[nodiscard]] Destination& destination_of(uint32_t index) const { return trailer<Destination>(index); }
  [[nodiscard]] uint32_t& srq_of(uint32_t index) const { return trailer<uint32_t>(index); }

  // Prefetches the oldest WQEs for the ACK that will complete them. They have left the cache if many QPs take
  // turns.
  void prefetch(uint32_t count) const {
    for (uint32_t i = 0; i < std::min(count, 16U); ++i) prefetch_for_reading(&(*this)[head_ + i]);
  }

  void prefetch_tail() const { prefetch_for_writing(&(*this)[tail_]); }

  // Writes a WR as a WQE into the slot at the tail, without posting it yet. Returns 0 or an errno.
  int prepare(const ibv_send_wr& wr, const Connection& connection);
  // The fast path of posting on RC and XRC. It posts the leading WRs that are sends or writes of one SGE and
  // one packet, with the PSNs from `psn` on, and returns how many.
  template <bool kXrc>
  uint32_t post_short(std::span<const ibv_send_wr> wrs, uint32_t mtu, wire::Psn psn);
  void push_prepared() {
    ++tail_;
    --room_;
  }
  // Takes back the newest WQE.
  const SendWqe& retract() {
    ++room_;
    return (*this)[--tail_];
  }
  // Completes the oldest WQE, with a CQE if it is signaled or has failed. Returns false if the CQ has
  // overrun.
  bool complete(ibv_wc_status status, const Connection& connection) {
    const SendWqe& wqe = (*this)[head_++];
    return (status == IBV_WC_SUCCESS && !wqe.has(IBV_SEND_SIGNALED)) || push_cqe(wqe, status, connection);
  }
  // Completes up to `most` of the oldest WQEs, as long as each is an unsignaled send or write of one packet.
  // Returns how many.
  uint32_t complete_unsignaled(uint32_t most, uint32_t mtu) {
    const uint32_t first = head_;
    uint32_t index = first;
    for (; index != first + most; ++index)
      if (const SendWqe& wqe = (*this)[index];
          !wqe.is_send_or_write() || wqe.length > mtu || wqe.has(IBV_SEND_SIGNALED))
        break;
    head_ = index;
    return index - first;
  }
  // Empties the queue. The caller has already removed its CQEs from the CQ.
  void clear();

 private:
  // What an ibv_wr_opcode becomes in a WQE.
  struct DecodedOpcode {
    WqeOpcode opcode;
    wire::ImmOrInv imm_or_inv;
  };

  static constexpr auto kDecodedOpcodes = [] {
    std::array<DecodedOpcode, IBV_WR_ATOMIC_WRITE + 1> table{};
    table.fill({WqeOpcode::unknown});
    table[IBV_WR_RDMA_WRITE] = {WqeOpcode::write};
    table[IBV_WR_RDMA_WRITE_WITH_IMM] = {WqeOpcode::write, wire::ImmOrInv::immediate};
    table[IBV_WR_SEND] = {WqeOpcode::send};
    table[IBV_WR_SEND_WITH_IMM] = {WqeOpcode::send, wire::ImmOrInv::immediate};
    table[IBV_WR_SEND_WITH_INV] = {WqeOpcode::send, wire::ImmOrInv::invalidate};
    table[IBV_WR_RDMA_READ] = {WqeOpcode::read};
    table[IBV_WR_ATOMIC_CMP_AND_SWP] = {WqeOpcode::compare_swap};
    table[IBV_WR_ATOMIC_FETCH_AND_ADD] = {WqeOpcode::fetch_add};
    table[IBV_WR_ATOMIC_WRITE] = {WqeOpcode::atomic_write};
    table[kWrFlush] = {WqeOpcode::flush};
    table[IBV_WR_BIND_MW] = {WqeOpcode::bind};
    table[IBV_WR_LOCAL_INV] = {WqeOpcode::invalidate};
    return table;
  }();

  template <class Trailer>
  [[nodiscard]] Trailer& trailer(uint32_t index) const {
    return wqes_.at<Trailer>((size_t{index & mask_} + 1) * stride_ - sizeof(Trailer));
  }

  void copy_fields(const ibv_send_wr& wr, uint32_t length, SendWqe& wqe) const;
  int prepare_slow(const ibv_send_wr& wr, const Connection& connection, SendWqe& wqe) const;
  int prepare_datagram(const ibv_send_wr& wr, const Connection& connection, SendWqe& wqe) const;
  bool push_cqe(const SendWqe& wqe, ibv_wc_status status, const Connection& connection);

  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t reported_ = 0;  // each WQE before this index has a CQE that frees its slot
  uint32_t room_;          // free slots
  uint32_t mask_;
  uint16_t stride_;
  uint8_t max_sge_;
  uint8_t forced_flags_;  // IBV_SEND_SIGNALED if sq_sig_all is set
  CompletionQueue* cq_;   // null for an XRC target, whose capacity is 0
  Storage wqes_;
  uint32_t capacity_;
  uint32_t max_inline_;
  Router* router_;
};

// Copies field by field, as the caller has just stored them: a wider load would stall store forwarding.
inline void SendQueue::copy_fields(const ibv_send_wr& wr, uint32_t length, SendWqe& wqe) const {
  const DecodedOpcode decoded = kDecodedOpcodes[wr.opcode];
  const auto flags = static_cast<uint8_t>(wr.send_flags | forced_flags_);
  wqe.wr_id = wr.wr_id;
  wqe.remote_address = wr.wr.rdma.remote_addr;
  wqe.operand = wr.imm_data;
  wqe.rkey = wr.wr.rdma.rkey;
  wqe.length = length;
  wqe.opcode = decoded.opcode;
  wqe.imm_or_inv = decoded.imm_or_inv;
  wqe.flags = flags;
}

template <bool kXrc>
uint32_t SendQueue::post_short(std::span<const ibv_send_wr> wrs, uint32_t mtu, wire::Psn psn) {
  constexpr unsigned kUsualFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
  const auto most = static_cast<uint32_t>(std::min<size_t>(wrs.size(), room_));
  const uint32_t tail = tail_;
  uint32_t count = 0;
  for (const ibv_send_wr* wr = wrs.data(); count != most; ++count, ++wr) {
    if (wr->num_sge != 1 || static_cast<uint32_t>(wr->opcode) > IBV_WR_SEND_WITH_IMM ||
        (wr->send_flags & ~kUsualFlags) != 0)
      break;
    const PackedSge& sge = sges_of(*wr).front();
    const uint32_t length = sge.length;
    if (length > mtu) break;
    SendWqe& wqe = (*this)[tail + count];
    *wqe.body<ibv_sge>() = {sge.addr, length, sge.lkey};
    wqe.first_psn = psn + count;
    copy_fields(*wr, length, wqe);
    if constexpr (kXrc) srq_of(tail + count) = wr->qp_type.xrc.remote_srqn & wire::kQpNumberMask;
  }
  tail_ = tail + count;
  room_ -= count;
  return count;
}

inline int SendQueue::prepare(const ibv_send_wr& wr, const Connection& connection) {
  constexpr unsigned kKnownFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
  if (static_cast<uint32_t>(wr.num_sge) > max_sge_) return EINVAL;
  if (room_ == 0) return ENOMEM;
  if (static_cast<uint32_t>(wr.opcode) >= kDecodedOpcodes.size()) return EOPNOTSUPP;
  SendWqe& wqe = (*this)[tail_];
  uint64_t length = 0;
  for (auto* to = wqe.body<ibv_sge>(); const PackedSge& sge : sges_of(wr)) {
    *to++ = {sge.addr, sge.length, sge.lkey};
    length += sge.length;
  }
  if (length > config::kMaxMessageSize || (wr.send_flags & ~kKnownFlags) != 0) return EINVAL;

  copy_fields(wr, static_cast<uint32_t>(length), wqe);
  if (connection.is_xrc()) srq_of(tail_) = wr.qp_type.xrc.remote_srqn & wire::kQpNumberMask;
  const bool is_fast = !wqe.has(IBV_SEND_INLINE) && wr.opcode <= IBV_WR_RDMA_READ && connection.reliable();
  return is_fast ? 0 : prepare_slow(wr, connection, wqe);
}

}  // namespace rdmapmd::transport
