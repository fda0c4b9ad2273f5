#pragma once

#include "common/mellanox/cq.h"
#include "common/mellanox/qp.h"
#include "mthca/base/queue_pair.h"

namespace rdmapmd::mthca {

class Cq final : public mellanox::Cq {
 public:
  Cq(mellanox::Group& owner, rdmapmd_cq_init& init) : mellanox::Cq(owner, init) {}

  [[gnu::flatten]] size_t poll(std::span<ibv_wc> completions) override {
    mellanox::Qp* const* const qps = group_.adapter.qps_by_index.data();
    const size_t mask = group_.adapter.qps_by_index.size() - 1;
    const auto take = [&](const uint8_t* entry, size_t i) {
      const auto& cqe = view<Cqe>(entry);
      complete(cqe, *qps[cqe.qp & mask], completions[i]);
    };
    return end_poll(ring.drain<Family::infinihost>(completions.size(), take), completions);
  }

 private:
  // A QP's own receives are counted, since some firmware gives the last of the ring a wrong offset.
  static void complete(const Cqe& cqe, mellanox::Qp& qp, ibv_wc& wc) {
    const bool of_send = cqe.is_of_send();
    describe(cqe, qp.type == IBV_QPT_UD, wc);
    if (of_send)
      wc.wr_id = qp.sends->complete(static_cast<const QueuePair&>(*qp.card).send_at(cqe.offset));
    else if (qp.srq != nullptr)
      qp.srq->complete<Family::infinihost>(cqe.offset, wc);
    else
      wc.wr_id = qp.card->receives.complete();
  }
};

}  // namespace rdmapmd::mthca
