#pragma once

#include "common/mellanox/cq.h"
#include "common/mellanox/qp.h"
#include "mthca/base/queue_pair.h"

namespace rdmapmd::mthca {

class Cq final : public mellanox::Cq {
 public:
  Cq(mellanox::Group& owner, rdmapmd_cq_init& init) : mellanox::Cq(owner, init) {}

  [[gnu::flatten]] size_t poll(std::span<ibv_wc> completions) override {
    const auto take = [&, find = mellanox::qp_finder(group_)](const uint8_t* entry, size_t i) {
      const auto& cqe = view<Cqe>(entry);
      mellanox::Qp* const qp = find(cqe.qp);
      return qp != nullptr && complete(cqe, *qp, completions[i]);
    };
    return end_poll(ring.drain<Family::infinihost>(completions.size(), take), completions);
  }

 private:
  // A QP's own receives are counted, since some firmware gives the last of the ring a wrong offset.
  static bool complete(const Cqe& cqe, mellanox::Qp& qp, ibv_wc& wc) {
    wc = {.qp_num = qp.number};
    if (cqe.is_of_send()) {
      describe_send(cqe, wc);
      return qp.sends->complete(static_cast<const QueuePair&>(*qp.card).send_at(cqe.offset), wc);
    }
    describe_receive(cqe, qp.type == IBV_QPT_UD, wc);
    return qp.srq != nullptr ? qp.srq->complete<Family::infinihost>(cqe.offset, wc) : qp.complete_receive(wc);
  }
};

}  // namespace rdmapmd::mthca
