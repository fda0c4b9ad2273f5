#pragma once

#include "common/mellanox/qp.h"
#include "mlx5/send_queue.h"

namespace rdmapmd::mlx5 {

// The verbs CQ, which adds the decoding of CQEs.
class Cq final : public mellanox::Cq {
 public:
  Cq(mellanox::Group& owner, rdmapmd_cq_init& init, std::unique_ptr<HwCq> made)
      : mellanox::Cq(owner, init, std::move(made)) {}

  [[gnu::flatten]] size_t poll(std::span<ibv_wc> completions) override {
    const auto handle = [&, find = group_.qp_table.finder()](const uint8_t* raw_cqe, size_t i) {
      const auto& cqe = view<Cqe>(raw_cqe);
      mellanox::Qp* const qp = find(cqe.qpn());
      return qp != nullptr ? complete(cqe, *qp, completions[i]) : complete_xrc(cqe, completions[i]);
    };
    return end_poll(static_cast<HwCq&>(*hw).poll(completions.size(), handle), completions);
  }

 private:
  static bool complete(const Cqe& cqe, mellanox::Qp& qp, ibv_wc& wc) {
    wc = {.qp_num = qp.number};
    if (cqe.is_send()) return complete_send(cqe, qp, wc);
    decode_receive(cqe, wc, [&] { qp.on_error_cqe(wc); });
    if (qp.type == IBV_QPT_UD) decode_ud_source(cqe, wc);
    return qp.srq != nullptr ? qp.srq->complete<false>(cqe.wqe_counter, wc) : qp.complete_receive(wc);
  }

  static bool complete_send(const Cqe& cqe, mellanox::Qp& qp, ibv_wc& wc) {
    auto& sq = static_cast<SendQueue&>(*qp.sq);
    if (cqe.opcode() == Cqe::kRequestError) [[unlikely]] {
      decode_error(cqe, wc);
      qp.on_error_cqe(wc);
    } else {
      const SendOpcode opcode = cqe.send_opcode();
      decode_send_opcode(opcode, cqe.byte_count, wc);
      if (opcode == SendOpcode::umr) wc.opcode = sq.umr_opcode(cqe.wqe_counter);
    }
    return sq.complete_block(cqe.wqe_counter, wc);
  }

  // An XRC target QP is in no poll group's table, so its CQEs are matched by their SRQN.
  bool complete_xrc(const Cqe& cqe, ibv_wc& wc) const {
    mellanox::Srq* const srq = group_.xrc_srq_table.finder()(cqe.srqn());
    if (cqe.is_send() || srq == nullptr) return false;
    wc = {.qp_num = cqe.qpn()};
    decode_receive(cqe, wc, [] {});
    return srq->complete<false>(cqe.wqe_counter, wc);
  }
};

}  // namespace rdmapmd::mlx5
