#pragma once

#include "common/mellanox/base/completion_ring.h"
#include "common/mellanox/group.h"

namespace rdmapmd::mellanox {

// A family adds poll().
class Cq : public rdmapmd::Cq, public Subject {
 public:
  ~Cq() override;

  Result<> resize(uint32_t& entries) override;
  void arm(bool solicited_only) override;
  void on_event(EventType type) override;
  // If it is armed.
  void notify();

  CompletionRing ring;

 protected:
  Cq(Group& owner, rdmapmd_cq_init& init);

  // Ends a poll that has found `count`. Only one that finds nothing has the time to see whether the card
  // still lives.
  size_t end_poll(size_t count, std::span<ibv_wc> completions) {
    if (count == 0) return poll_idly(completions);
    group_.advance(group_.clock.now());
    return count;
  }

  Group& group_;

 private:
  size_t poll_idly(std::span<ibv_wc> completions);

  EventRouter::Subscription subscription_;
  bool armed_ = false;
};

}  // namespace rdmapmd::mellanox
