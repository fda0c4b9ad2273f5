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
    const auto take = [&, find = mellanox::qp_finder(group_)](const uint8_t* entry, size_t i) {
      const auto& cqe = view<Cqe>(entry);
      mellanox::Qp* const qp = find(cqe.qp());
      return qp != nullptr ? complete(cqe, *qp, completions[i]) : complete_for_target(cqe, completions[i]);
    };
    return end_poll(ring.drain<Family::connectx>(completions.size(), take), completions);
  }

 private:
  bool complete(const Cqe& cqe, mellanox::Qp& qp, ibv_wc& wc) const {
    wc = {.qp_num = qp.number};
    if (cqe.is_of_send()) {
      describe_send(cqe, wc);
      return qp.sends->complete(cqe.index, wc);
    }
    describe_receive(cqe, wc);
    if (qp.type == IBV_QPT_UD) describe_sender(cqe, adapter_.port->is_infiniband, wc);
    return qp.srq != nullptr ? qp.srq->complete<Family::connectx>(cqe.index, wc) : qp.complete_receive(wc);
  }

  // An XRC target is in no group's table.
  bool complete_for_target(const Cqe& cqe, ibv_wc& wc) const {
    mellanox::Srq* const srq = cqe.srq() < group_.xrc_srqs.size() ? group_.xrc_srqs[cqe.srq()] : nullptr;
    if (!cqe.is_of_target() || cqe.is_of_send() || srq == nullptr) return false;
    wc = {.qp_num = cqe.qp()};
    describe_receive(cqe, wc);
    return srq->complete<Family::connectx>(cqe.index, wc);
  }

  const Adapter& adapter_;
};

}  // namespace rdmapmd::mlx4
