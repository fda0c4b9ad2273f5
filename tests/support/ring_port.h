#pragma once

#include "support/cable.h"

namespace rdmapmd::test {

// The far side of a DPDK port. Frames come in on its first queue only, as on a NIC without RSS.
// There is one for each side at a time.
class RingPort final : public Plug {
 public:
  explicit RingPort(Side side) : side_(side) {}
  ~RingPort();

  static uint16_t id(Side side);
  std::optional<Bytes> take() override;
  bool give(const Bytes& frame) override;

 private:
  Side side_;
};

struct RingPorts {
  RingPort a{Side::a}, b{Side::b};
};

struct RingCable : private RingPorts, Cable {
  RingCable() : Cable(a, b) {}
};

}  // namespace rdmapmd::test
