#pragma once

#include "cxgb4/backlog.h"
#include "cxgb4/base/entries.h"
#include "cxgb4/group.h"

namespace rdmapmd::cxgb4 {

// The card reports a read when its response has come, which may be after later requests, and flushes nothing.
// So what is not plain passes through a backlog, in which it stands in its right order.
class Cq final : public rdmapmd::Cq {
 public:
  Cq(Group& owner, rdmapmd_cq_init& init);
  ~Cq() override { group_.cqs.erase(number()); }

  size_t poll(std::span<ibv_wc> completions) override;
  void arm(bool solicited_only) override;

  [[nodiscard]] uint32_t number() const { return static_cast<uint32_t>(number_.start()); }
  // If it is armed.
  void notify();
  // Moves all that the card has written to the backlog.
  void absorb();
  void add(const Done& done);

  Backlog backlog;
  size_t own_places = 0;  // in the queues of its QPs, but for SRQs

 private:
  size_t take_backlog(std::span<ibv_wc> completions);
  void absorb_one(const Cqe& cqe);
  bool is_broken();

  Group& group_;
  Number number_;
  IngressRing ring_;
  std::optional<Undo> end_;
  bool armed_ = false, has_overrun_ = false;
};

}  // namespace rdmapmd::cxgb4
