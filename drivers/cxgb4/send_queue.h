#pragma once

#include "cxgb4/cq.h"

namespace rdmapmd::cxgb4 {

// A QP's requests, from their posting until their completion has been polled.
class SendQueue : public ListNode<SendQueue> {
 public:
  // Writes the real sizes back.
  SendQueue(Group& group, Qp& qp, Cq& cq, ibv_qp_cap& sizes, bool signals_all);

  Posted post(std::span<const ibv_send_wr> requests, unsigned flags, bool may_read);
  void ring() { unlink(), ring_.ring(); }
  [[nodiscard]] Resource describe(uint32_t number);

  // While no read is under way, the card's order is the right one. False if there is one, or no such request.
  bool complete_in_order(uint16_t index, ibv_wc& wc) {
    const uint32_t before = (index - reported_) & mask_;
    if (reads_ != 0 || before >= posted_ - reported_) return false;
    reported_ += before + 1;
    hand_out(reported_ - 1, wc);
    return true;
  }
  void on_completion(uint16_t index);
  void on_read_response();
  // Completes all that is left as flushed. The request with the index `culprit` gets `status`.
  void flush(std::optional<uint16_t> culprit = {}, ibv_wc_status status = IBV_WC_WR_FLUSH_ERR);
  [[nodiscard]] std::optional<uint16_t> oldest_read() const;

  // Frees the request that was posted as number `position`, and all before it.
  void hand_out(uint32_t position, ibv_wc& wc) {
    const Entry& entry = entries_[position & mask_];
    freed_ = position + 1;
    wc.wr_id = entry.id;
    wc.opcode = static_cast<ibv_wc_opcode>(entry.opcode);
    wc.byte_len = entry.length;
  }

 private:
  struct Entry {
    uint64_t id;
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
  uint32_t depth_, mask_, most_inline_;
  std::vector<Entry> entries_;
  EgressRing ring_;
  uint32_t posted_ = 0, reported_ = 0, freed_ = 0;
  uint32_t reads_ = 0;  // that are not yet reported
};

}  // namespace rdmapmd::cxgb4
