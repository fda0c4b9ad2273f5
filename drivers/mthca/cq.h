#pragma once

#include "common/mellanox/cq.h"
#include "common/mellanox/hcr/group.h"
#include "common/mellanox/qp.h"
#include "mthca/base/hw_qp.h"

namespace rdmapmd::mthca {

// An InfiniHost CQ, which adds the decoding of CQEs.
class Cq final : public mellanox::Cq {
 public:
  Cq(HcrGroup& owner, rdmapmd_cq_init& init) : mellanox::Cq(owner, init, owner.make_hw_cq(init.entries)) {}

  [[gnu::flatten]] size_t poll(std::span<ibv_wc> completions) override {
    const auto handle = [&, find = group_.qp_table.finder()](const uint8_t* raw_cqe, size_t i) {
      const auto& cqe = view<Cqe>(raw_cqe);
      mellanox::Qp* const qp = find(cqe.my_qpn);
      return qp != nullptr && complete(cqe, *qp, completions[i]);
    };
    return end_poll(static_cast<HcrCq&>(*hw).poll<Family::infinihost>(completions.size(), handle),
                    completions);
  }

 private:
  // An RQ's WQEs are completed by counting, not by the CQE's offset, because some firmware reports a wrong
  // offset for the last WQE of the queue (see mthca_poll_one).
  static bool complete(const Cqe& cqe, mellanox::Qp& qp, ibv_wc& wc) {
    wc = {.qp_num = qp.number};
    if (cqe.is_send()) {
      decode_send(cqe, wc);
      if (wc.status != IBV_WC_SUCCESS) [[unlikely]]
        qp.on_error_cqe(wc);
      return qp.sq->complete(static_cast<const HwQp&>(*qp.hw).send_wqe_index(cqe.wqe_offset), wc);
    }
    decode_receive(cqe, qp.type == IBV_QPT_UD, wc);
    if (wc.status != IBV_WC_SUCCESS) [[unlikely]]
      qp.on_error_cqe(wc);
    return qp.srq != nullptr ? qp.srq->complete<true>(cqe.wqe_offset, wc) : qp.complete_receive(wc);
  }
};

}  // namespace rdmapmd::mthca
