#pragma once

#include "common/mellanox/adapter.h"
#include "common/mellanox/hcr/eq.h"

namespace rdmapmd::mellanox {

// The EQ for asynchronous events, which MAP_EQ directs to it (mlx4_MAP_EQ).
class AsyncEq final : public AsyncEvents {
 public:
  explicit AsyncEq(Hca& hca);

  [[nodiscard]] uint32_t eqn() const { return eq_.number(); }
  void poll() override {
    if (eq_.has_eqe()) [[unlikely]]
      drain();
  }
  void arm() override;

  // Gets the events of Capabilities::card_events, on whichever thread finds them. Set it before the first
  // poll.
  std::function<void(const Eqe&)> on_card_event;

 private:
  void drain();

  const uint64_t card_events_;
  Eq eq_;
  ScopedCommand map_eq_;
};

}  // namespace rdmapmd::mellanox
