#pragma once

#include "common/mellanox/group.h"

namespace rdmapmd::mellanox {

// The verbs CQ. Each family adds poll(), which decodes its own CQEs.
class Cq : public rdmapmd::Cq, public HwEventHandler {
 public:
  ~Cq() override;

  Result<> resize(uint32_t& entries) override;
  void arm(bool solicited_only) override;
  void on_event(HwEvent type) override;
  // Queues a completion notification for the application, if the CQ is armed.
  void notify();

  const std::unique_ptr<HwCq> hw;

 protected:
  Cq(Group& owner, rdmapmd_cq_init& init, std::unique_ptr<HwCq> made);

  // Ends a poll that found `count` completions, by running the poll group's other work. Only an empty poll
  // checks the HCA's health, because that reads a register.
  size_t end_poll(size_t count, std::span<ibv_wc> completions) {
    if (count == 0) return on_empty_poll(completions);
    group_.advance(group_.clock.now());
    return count;
  }

  Group& group_;

 private:
  size_t on_empty_poll(std::span<ibv_wc> completions);

  EventRouter::Subscription subscription_;
  bool armed_ = false;
};

}  // namespace rdmapmd::mellanox
