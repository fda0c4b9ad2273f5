#pragma once

#include "cxgb4/srq.h"

namespace rdmapmd::cxgb4 {

// The RQ of a QP that has no SRQ. Its receives complete in order.
class ReceiveQueue : NonMovable {
 public:
  // Writes the actual capacities back to `sizes`.
  ReceiveQueue(Hca& hca, ibv_qp_cap& sizes)
      : depth_(std::max(sizes.max_recv_wr, Hca::kMinRqtEntries - 1)),
        wr_ids_(std::bit_ceil(depth_ + 1)),
        qid_(hca.qids),
        rqt_(hca.rqt, wr_ids_.size(), Hca::kMinRqtEntries),
        ring_(hca, 2 * (depth_ + 1)) {
    sizes.max_recv_wr = depth_;
    sizes.max_recv_sge = kMaxSges;
    ring_.attach(qid());
  }

  // Empties the RQ, and returns the FW_RI_RES_WR body that creates it in the card.
  RiResource reset(uint32_t cq) {
    posted_ = reported_ = freed_ = 0;
    ring_.rewind({});
    return {.type = RiResource::rq, .qid = qid(), .ring = ring_.config(cq, kWqFetchBursts)};
  }

  void fill_ri_init(RiInit& init) const {
    init.rq_eqid = qid();
    init.rqt_size = static_cast<uint32_t>(wr_ids_.size());
    init.rqt_address = static_cast<uint32_t>(rqt_.start()) * Hca::kRqtEntrySize;
  }

  // For a QP in the error state `for_card` is false, and the WRs are only recorded, to be flushed.
  Posted post(std::span<const ibv_recv_wr> wrs, bool for_card) {
    const Posted posted =
        post_receives(wrs, depth_ - (posted_ - freed_), kMaxSges, [&](const ibv_recv_wr& wr) {
          wr_ids_[posted_++ & (wr_ids_.size() - 1)] = wr.wr_id;
          if (for_card) ring_.push([&](uint8_t* wqe) { return write_recv_wqe(wqe, wr); });
        });
    ring_.ring();
    return posted;
  }

  // Marks the oldest outstanding receive as completed. Returns false if there is none.
  bool report() { return reported_ != posted_ && (++reported_, true); }
  // Frees the oldest completed receive, and returns its wr_id.
  uint64_t release() { return wr_ids_[freed_++ & (wr_ids_.size() - 1)]; }

 private:
  [[nodiscard]] uint32_t qid() const { return static_cast<uint32_t>(qid_.start()); }

  uint32_t depth_;
  std::vector<uint64_t> wr_ids_;
  Allocation qid_, rqt_;
  EgressRing ring_;
  uint32_t posted_ = 0, reported_ = 0, freed_ = 0;
};

}  // namespace rdmapmd::cxgb4
