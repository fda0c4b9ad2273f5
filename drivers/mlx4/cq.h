#pragma once

#include "mlx4/base/completion_ring.h"
#include "mlx4/group.h"

namespace rdmapmd::mlx4 {

class Cq final : public rdmapmd::Cq, public Subject {
 public:
  Cq(Group& owner, rdmapmd_cq_init& init);
  ~Cq() override;

  size_t poll(std::span<ibv_wc> completions) override;
  Result<> resize(uint32_t& entries) override;
  void arm(bool solicited_only) override;
  void on_event(EventType type) override;
  // If it is armed.
  void notify();

  CompletionRing ring;

 private:
  size_t poll_without_card(std::span<ibv_wc> completions);

  Group& group_;
  EventRouter::Subscription subscription_;
  bool armed_ = false;
};

}  // namespace rdmapmd::mlx4
