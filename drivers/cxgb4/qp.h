#pragma once

#include "cxgb4/receive_queue.h"
#include "cxgb4/send_queue.h"
#include "rdmadev/pool_feed.h"

namespace rdmapmd::cxgb4 {

// A QP's number is the QID of its SQ. This base class allocates it before rdmapmd::Qp is constructed.
struct QpNumber {
  Allocation own_number;
};

// An iWARP QP. The card has its queues from the start, but knows it as a QP only while a connection is in
// RDMA mode.
class Qp final : QpNumber, public rdmapmd::Qp {
 public:
  Qp(Group& owner, rdmapmd_qp_init& init);
  ~Qp() override;

  Posted post_send(std::span<const ibv_send_wr> wrs, unsigned flags) override;
  Posted post_receive(std::span<const ibv_recv_wr> wrs) override;
  Result<> modify(const ibv_qp_attr& next, int mask) override;
  Result<> refresh(ibv_qp_attr& current) override;

  // The fast path: fills in `wc` for a successful, in-order CQE of the SQ or of a plain send's receive. For
  // any other CQE it changes nothing and returns false.
  bool complete_fast(const Cq& cq, const Cqe& cqe, ibv_wc& wc);
  // The slow path: turns any CQE into entries of the software CQs.
  void process_cqe(const Cqe& cqe);
  // Frees the WR of a software CQE, and returns its work completion.
  ibv_wc retire(const SoftwareCqe& sw_cqe);
  void on_overrun(const Cq& cq);
  // Sends a TERMINATE. The flush later completes the failed WR with the error's status.
  void on_failed_cqe(const Cqe& cqe);
  // Aborts the QP's connection, or flushes the QP at once if it has none.
  void abort();

  // The connection manager calls the remaining functions.
  [[nodiscard]] bool is_free() const { return connection == nullptr && state_ <= IBV_QPS_INIT; }
  void join(Connection& own) { connection = &own, state_ = IBV_QPS_INIT; }
  void fill_ri_init(RiInit& init) const;
  void on_started(uint8_t ord, uint8_t ird);
  void on_stopping() { fast_path_ = false; }
  // The card no longer uses the QP, which is now flushed. `srq_index` is the RQT index of the receive that
  // the QP had taken from its SRQ, or 0.
  void on_stopped(uint32_t srq_index);

  Srq* const srq;
  Connection* connection = nullptr;

 private:
  void retire_receive(uint32_t slot, ibv_wc& wc) {
    wc.wr_id = srq != nullptr ? srq->release(slot) : rq_->release();
    if (srq == nullptr || !srq->is_pool_fed()) return;
    wc.wc_flags |= RDMAPMD_WC_MBUF;
    set_mbuf_lengths({&wc, 1});
  }
  // Marks the CQE's receive as completed, and returns its SRQ slot, or 0 for an RQ. Returns nothing if the
  // MSN or the index is wrong.
  std::optional<uint32_t> report_receive(const Cqe& cqe) {
    if (cqe.msn != next_msn_) return std::nullopt;
    if (srq != nullptr) return srq->report(cqe.abs_rqe_idx);
    return rq_->report() ? std::optional(0U) : std::nullopt;
  }
  void flush_receives(ibv_wc_status first);
  void stop();
  void discard_completions();
  void init_queues();
  void reserve_software_cqes();
  [[nodiscard]] size_t rq_capacity() const { return rq_ ? attributes.cap.max_recv_wr : 0; }

  Group& group_;
  Cq &send_cq_, &receive_cq_;
  const uint32_t pd_;
  SendQueue sq_;
  std::optional<ReceiveQueue> rq_;
  ibv_qp_state state_ = IBV_QPS_RESET;
  bool fast_path_ = false, resetting_ = false;
  uint8_t ord_ = 0, ird_ = 0;
  uint32_t next_msn_ = 1;
  std::optional<Cqe> error_cqe_;
  // The card may report an SRQ receive as held and still complete it, and it must then not be flushed too.
  std::vector<bool> completed_while_stopping_;  // by SRQ slot
};

inline bool Qp::complete_fast(const Cq& cq, const Cqe& cqe, ibv_wc& wc) {
  const uint32_t type_status_and_opcode = cqe.header & 0x3ff;
  if (!fast_path_) return false;
  if (type_status_and_opcode == fmt::underlying(RiOpcode::send)) {
    const auto slot = &cq == &receive_cq_ ? report_receive(cqe) : std::nullopt;
    if (!slot) return false;
    ++next_msn_;
    wc = {.opcode = IBV_WC_RECV, .byte_len = cqe.length, .qp_num = number};
    retire_receive(*slot, wc);
    return true;
  }
  if (type_status_and_opcode >> 4 != Cqe::kSqType >> 4 || &cq != &send_cq_) return false;
  wc = {.qp_num = number};
  return sq_.complete_in_order(cqe.sq_index(), wc);
}

}  // namespace rdmapmd::cxgb4
