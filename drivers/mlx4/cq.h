#pragma once

#include "common/mellanox/cq.h"
#include "common/mellanox/qp.h"
#include "mlx4/base/descriptors.h"
#include "mlx4/group.h"

namespace rdmapmd::mlx4 {

// A ConnectX CQ, which adds the decoding of CQEs.
class Cq final : public mellanox::Cq {
 public:
  Cq(Group& owner, rdmapmd_cq_init& init)
      : mellanox::Cq(owner, init, owner.make_hw_cq(init.entries)), adapter_(owner.mlx4_adapter) {}

  [[gnu::flatten]] size_t poll(std::span<ibv_wc> completions) override {
    const auto handle = [&, find = group_.qp_table.finder()](const uint8_t* raw_cqe, size_t i) {
      const auto& cqe = view<Cqe>(raw_cqe);
      mellanox::Qp* const qp = find(cqe.qpn());
      return qp != nullptr ? complete(cqe, *qp, completions[i]) : complete_xrc(cqe, completions[i]);
    };
    return end_poll(static_cast<HcrCq&>(*hw).poll<Family::connectx>(completions.size(), handle), completions);
  }

 private:
  bool complete(const Cqe& cqe, mellanox::Qp& qp, ibv_wc& wc) const {
    wc = {.qp_num = qp.number};
    if (cqe.is_send()) {
      decode_send(cqe, wc, [&] { qp.on_error_cqe(wc); });
      return qp.sq->complete(cqe.wqe_index, wc);
    }
    decode_receive(cqe, wc, [&] { qp.on_error_cqe(wc); });
    if (qp.type == IBV_QPT_UD) decode_ud_source(cqe, adapter_.port->is_infiniband, wc);
    return qp.srq != nullptr ? qp.srq->complete<false>(cqe.wqe_index, wc) : qp.complete_receive(wc);
  }

  // An XRC target QP is in no poll group's table, so its CQEs are matched by their SRQN.
  bool complete_xrc(const Cqe& cqe, ibv_wc& wc) const {
    mellanox::Srq* const srq = group_.xrc_srq_table.finder()(cqe.srqn());
    if (!cqe.is_xrc_target() || cqe.is_send() || srq == nullptr) return false;
    wc = {.qp_num = cqe.qpn()};
    decode_receive(cqe, wc, [] {});
    return srq->complete<false>(cqe.wqe_index, wc);
  }

  const Adapter& adapter_;
};

}  // namespace rdmapmd::mlx4
