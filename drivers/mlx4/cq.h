#pragma once

#include "common/mellanox/cq.h"
#include "common/mellanox/qp.h"
#include "mlx4/base/entries.h"
#include "mlx4/group.h"

namespace rdmapmd::mlx4 {

class Cq final : public mellanox::Cq {
 public:
  Cq(Group& owner, rdmapmd_cq_init& init) : mellanox::Cq(owner, init), adapter_(owner.own_adapter) {}

  [[gnu::flatten]] size_t poll(std::span<ibv_wc> completions) override {
    mellanox::Qp* const* const qps = adapter_.qps_by_index.data();
    const size_t mask = adapter_.qps_by_index.size() - 1;
    const auto take = [&](const uint8_t* entry, size_t i) {
      const auto& cqe = view<Cqe>(entry);
      complete(cqe, qps[cqe.qp() & mask], completions[i]);
    };
    return end_poll(ring.drain<Family::connectx>(completions.size(), take), completions);
  }

 private:
  // An XRC target has no `qp`.
  void complete(const Cqe& cqe, mellanox::Qp* qp, ibv_wc& wc) const {
    wc = {.qp_num = cqe.qp()};
    if (cqe.is_of_send()) {
      wc.wr_id = qp->sends->complete(cqe.index);
      return describe_send(cqe, wc);
    }
    describe_receive(cqe, wc);
    if (cqe.is_of_target()) return adapter_.xrc_srqs[cqe.srq()]->complete<Family::connectx>(cqe.index, wc);
    if (qp->type == IBV_QPT_UD) describe_sender(cqe, adapter_.port->is_infiniband, wc);
    if (qp->srq != nullptr) return qp->srq->complete<Family::connectx>(cqe.index, wc);
    wc.wr_id = qp->card->receives.complete();
  }

  const Adapter& adapter_;
};

}  // namespace rdmapmd::mlx4
