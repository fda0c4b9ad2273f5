#pragma once

#include "cxgb4/srq.h"

namespace rdmapmd::cxgb4 {

// The receives of a QP that has no SRQ. They complete in order.
class ReceiveQueue : NonMovable {
 public:
  // Writes the real sizes back.
  ReceiveQueue(Hca& hca, ibv_qp_cap& sizes)
      : depth_(std::max(sizes.max_recv_wr, Hca::kLeastReceives - 1)),
        ids_(std::bit_ceil(depth_ + 1)),
        number_(hca.queues),
        table_(hca.receives, ids_.size(), Hca::kLeastReceives),
        ring_(hca, 2 * (depth_ + 1)) {
    sizes.max_recv_wr = depth_;
    sizes.max_recv_sge = kMostParts;
    ring_.attach(number());
  }

  // It is then empty.
  Resource describe(uint32_t cq) {
    posted_ = reported_ = freed_ = 0;
    ring_.rewind({});
    return {.kind = Resource::receive_queue, .number = number(), .ring = ring_.placement(cq, kWorkBursts)};
  }

  void describe(RdmaMode& mode) const {
    mode.receive_queue = number();
    mode.receives = static_cast<uint32_t>(ids_.size());
    mode.first_receive_byte = static_cast<uint32_t>(table_.start()) * Hca::kReceiveBytes;
  }

  Posted post(std::span<const ibv_recv_wr> requests, bool for_card) {
    const Posted posted =
        post_receives(requests, depth_ - (posted_ - freed_), kMostParts, [&](const ibv_recv_wr& wr) {
          ids_[posted_++ & (ids_.size() - 1)] = wr.wr_id;
          if (for_card) ring_.push([&](uint8_t* place) { return write_receive(place, wr); });
        });
    ring_.ring();
    return posted;
  }

  // Notes that the oldest receive has completed. False if there is none.
  bool report() { return reported_ != posted_ && (++reported_, true); }
  uint64_t release() { return ids_[freed_++ & (ids_.size() - 1)]; }

 private:
  [[nodiscard]] uint32_t number() const { return static_cast<uint32_t>(number_.start()); }

  uint32_t depth_;
  std::vector<uint64_t> ids_;
  Number number_, table_;
  EgressRing ring_;
  uint32_t posted_ = 0, reported_ = 0, freed_ = 0;
};

}  // namespace rdmapmd::cxgb4
