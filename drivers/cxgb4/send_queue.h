#pragma once

#include "cxgb4/cq.h"

namespace rdmapmd::cxgb4 {

// A QP's SQ. It tracks each WR from its posting until its completion has been polled.
class SendQueue : public ListNode<SendQueue> {
 public:
  // Writes the actual capacities back to `sizes`.
  SendQueue(Group& group, Qp& qp, Cq& cq, ibv_qp_cap& sizes, bool signals_all);

  // Writes the WQEs, and leaves the doorbell to Group::flush(). `may_read` is false if the ORD is 0.
  Posted post(std::span<const ibv_send_wr> wrs, unsigned flags, bool may_read);
  void ring() { unlink(), ring_.ring(); }
  // Empties the SQ, and returns the FW_RI_RES_WR body that creates it in the card.
  [[nodiscard]] RiResource reset(uint32_t number);

  // The fast path. While no read is outstanding, the card's CQEs are in order. Returns false if a read is
  // outstanding, or if `index` names no outstanding WR.
  bool complete_in_order(uint16_t index, ibv_wc& wc) {
    const uint32_t before = (index - reported_) & mask_;
    if (reads_ != 0 || before >= posted_ - reported_) return false;
    reported_ += before + 1;
    retire(reported_ - 1, wc);
    return true;
  }
  // The slow path: these two mark a WR as done, and report all that are now in order.
  void on_completion(uint16_t index);
  void on_read_response();
  // Completes all outstanding WRs with a flush error, except that the one at `failed_index` gets `status`.
  void flush(std::optional<uint16_t> failed_index = {}, ibv_wc_status status = IBV_WC_WR_FLUSH_ERR);
  [[nodiscard]] std::optional<uint16_t> oldest_read() const;

  // Frees the WR at `position` and all before it, and fills in its work completion.
  void retire(uint32_t position, ibv_wc& wc) {
    const SwSqe& entry = sw_sq_[position & mask_];
    freed_ = position + 1;
    wc.wr_id = entry.wr_id;
    wc.opcode = static_cast<ibv_wc_opcode>(entry.opcode);
    wc.byte_len = entry.length;
  }

 private:
  // What the driver remembers of a WQE (Linux: struct t4_swsqe).
  struct SwSqe {
    uint64_t wr_id;
    uint32_t length;
    uint8_t opcode;
    bool is_signaled, is_done;
  };

  int push(const ibv_send_wr& wr, bool may_read);
  [[nodiscard]] int check(const ibv_send_wr& wr, uint64_t length, bool may_read) const;
  void report();

  Group& group_;
  Qp& qp_;
  Cq& cq_;
  const bool signals_all_;
  uint32_t depth_, mask_, max_inline_;
  std::vector<SwSqe> sw_sq_;
  EgressRing ring_;
  // Running counts of the WRs that were posted, whose completions are in order, and that were polled.
  uint32_t posted_ = 0, reported_ = 0, freed_ = 0;
  uint32_t reads_ = 0;  // RDMA reads that are not yet reported
};

}  // namespace rdmapmd::cxgb4
