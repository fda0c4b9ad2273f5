#pragma once

#include "support/cable.h"

struct rte_mempool;

namespace rdmapmd::test {

// The far side of a DPDK port.
// There is one for each side at a time.
class RingPort final : public Plug {
 public:
  explicit RingPort(Side side) : side_(side) {}
  ~RingPort();

  static uint16_t id(Side side);
  [[nodiscard]] bool has_all_mbufs() const;

  // Without this frames come in on the first queue, as on a NIC without RSS.
  std::function<unsigned(const Bytes& frame)> queue_for;
  // Null for a pool of the port's own.
  rte_mempool* pool = nullptr;
  // A larger frame comes in several mbufs.
  size_t piece_size = SIZE_MAX;

  std::optional<Bytes> take() override;
  bool give(const Bytes& frame) override;

 private:
  Side side_;
};

struct RingPorts {
  RingPort a{Side::a}, b{Side::b};
};

struct RingCable : RingPorts, Cable {
  RingCable() : Cable(a, b) {}
};

}  // namespace rdmapmd::test
