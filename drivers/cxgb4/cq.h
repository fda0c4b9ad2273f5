#pragma once

#include "cxgb4/base/cqe.h"
#include "cxgb4/group.h"
#include "cxgb4/software_cq.h"

namespace rdmapmd::cxgb4 {

// A CQ. The card completes a read when its response arrives, which may be after later WRs, and it generates
// no flush CQEs. So only CQEs that are in order take the fast path. The rest pass through a software CQ, in
// the order that verbs requires (Linux: c4iw_flush_hw_cq, flush_completed_wrs).
class Cq final : public rdmapmd::Cq {
 public:
  Cq(Group& owner, rdmapmd_cq_init& init);
  ~Cq() override { group_.cqs.erase(number()); }

  size_t poll(std::span<ibv_wc> completions) override;
  void arm(bool solicited_only) override;

  [[nodiscard]] uint32_t number() const { return static_cast<uint32_t>(number_.start()); }
  // Raises a completion event, if the CQ is armed.
  void notify();
  // Moves all CQEs from the card's ring to the software CQ.
  void drain();
  // Appends to the software CQ.
  void add(const SoftwareCqe& sw_cqe);

  SoftwareCq software_cq;
  size_t wq_capacity = 0;  // the WRs that the SQs and RQs of this CQ can hold, without SRQs

 private:
  size_t poll_software_cq(std::span<ibv_wc> completions);
  void drain_one(const Cqe& cqe);
  // Returns true if the CQ has overrun. The first time, it also fails the CQ's QPs.
  bool check_overrun();

  Group& group_;
  Allocation number_;
  IngressRing ring_;
  std::optional<Undo> free_;
  bool armed_ = false, has_overrun_ = false;
};

}  // namespace rdmapmd::cxgb4
