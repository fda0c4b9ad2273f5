#pragma once

#include "models/subnet_manager.h"
#include "support/cable.h"

namespace rdmapmd::test {

// Puts a subnet manager between an InfiniBand port and its cable, where a switch with an embedded SM would
// be.
class ManagedPlug final : public Plug {
 public:
  explicit ManagedPlug(Plug& port)
      : manager([&port](const Bytes& frame) { port.give(frame); }), port_(port) {}

  std::optional<Bytes> take() override {
    std::optional<Bytes> frame = port_.take();
    while (frame && Frame{*frame}.is_infiniband() && manager.intercept(*frame)) frame = port_.take();
    return frame;
  }
  bool give(const Bytes& frame) override { return port_.give(frame); }

  // Has the SM bring the port to ACTIVE. It calls `turn` while it waits for a response.
  void activate(const std::function<void()>& turn) {
    manager.turn = turn;
    manager.activate();
  }

  model::SubnetManager manager;

 private:
  Plug& port_;
};

}  // namespace rdmapmd::test
