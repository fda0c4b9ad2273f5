#pragma once

#include "cxgb4/receive_queue.h"
#include "cxgb4/send_queue.h"
#include "rdmadev/pool_feed.h"

namespace rdmapmd::cxgb4 {

// A QP has the number of its send queue, so that comes first.
struct QpNumber {
  Number own_number;
};

// The card knows a QP only as part of a connection, which starts and stops it.
class Qp final : QpNumber, public rdmapmd::Qp {
 public:
  Qp(Group& owner, rdmapmd_qp_init& init);
  ~Qp() override;

  Posted post_send(std::span<const ibv_send_wr> requests, unsigned flags) override;
  Posted post_receive(std::span<const ibv_recv_wr> requests) override;
  Result<> modify(const ibv_qp_attr& next, int mask) override;
  Result<> refresh(ibv_qp_attr& current) override;

  // For its CQs. The first takes a completion that needs no more thought, or changes nothing.
  bool complete_plainly(const Cq& cq, const Cqe& cqe, ibv_wc& wc);
  void absorb(const Cqe& cqe);
  ibv_wc hand_out(const Done& done);
  void on_overrun(const Cq& cq);
  void on_fault(const Cqe& cqe);
  // Begins to end its connection, or stops at once if it has none.
  void abort();

  // For its connection.
  [[nodiscard]] bool is_free() const { return connection == nullptr && state_ <= IBV_QPS_INIT; }
  void join(Connection& own) { connection = &own, state_ = IBV_QPS_INIT; }
  void describe(RdmaMode& mode) const;
  void on_started(uint8_t reads_out, uint8_t reads_in);
  void on_stopping() { is_plain_ = false; }
  // The card has let go. `held` is the index of the receive that it had taken from the SRQ, or 0.
  void on_stopped(uint32_t held);

  Srq* const srq;
  Connection* connection = nullptr;

 private:
  void name_receive(uint32_t slot, ibv_wc& wc) {
    wc.wr_id = srq != nullptr ? srq->release(slot) : receives_->release();
    if (srq == nullptr || !srq->is_pool_fed()) return;
    wc.wc_flags |= RDMAPMD_WC_MBUF;
    set_mbuf_lengths({&wc, 1});
  }
  std::optional<uint32_t> report_receive(const Cqe& cqe) {
    if (cqe.sequence != next_sequence_) return std::nullopt;
    if (srq != nullptr) return srq->report(cqe.receive_index);
    return receives_->report() ? std::optional(0U) : std::nullopt;
  }
  void flush_receives(ibv_wc_status first);
  void stop();
  void forget_completions();
  void make_queues();
  void make_room_in_backlogs();
  [[nodiscard]] size_t receive_places() const { return receives_ ? attributes.cap.max_recv_wr : 0; }

  Group& group_;
  Cq &send_cq_, &receive_cq_;
  const uint32_t pd_;
  SendQueue sends_;
  std::optional<ReceiveQueue> receives_;
  ibv_qp_state state_ = IBV_QPS_RESET;
  bool is_plain_ = false, resetting_ = false;
  uint8_t reads_out_ = 0, reads_in_ = 0;
  uint32_t next_sequence_ = 1;
  std::optional<Cqe> fault_;
  // The card may name a receive as held, and then complete it after all.
  std::vector<bool> completed_while_stopping_;  // by slot of the SRQ
};

inline bool Qp::complete_plainly(const Cq& cq, const Cqe& cqe, ibv_wc& wc) {
  const uint32_t kind = cqe.header & 0x3ff;
  if (!is_plain_) return false;
  if (kind == fmt::underlying(Operation::send)) {
    const auto slot = &cq == &receive_cq_ ? report_receive(cqe) : std::nullopt;
    if (!slot) return false;
    ++next_sequence_;
    wc = {.opcode = IBV_WC_RECV, .byte_len = cqe.length, .qp_num = number};
    name_receive(*slot, wc);
    return true;
  }
  if (kind >> 4 != Cqe::kOfSend >> 4 || &cq != &send_cq_) return false;
  wc = {.qp_num = number};
  return sends_.complete_in_order(cqe.request_index(), wc);
}

}  // namespace rdmapmd::cxgb4
