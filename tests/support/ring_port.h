#pragma once

#include "support/cable.h"

struct rte_mbuf;
struct rte_mempool;

namespace rdmapmd::test {

// The wire side of a net_ring port: it fills the port's RX rings and drains its TX rings. Only one may exist
// for each side at a time.
class RingPort final : public Plug {
 public:
  explicit RingPort(Side side) : side_(side) {}
  ~RingPort();

  static uint16_t id(Side side);
  [[nodiscard]] bool has_all_mbufs() const;

  // Chooses the RX queue of a frame. If it is unset, all frames go to queue 0, as on a NIC without RSS.
  std::function<unsigned(const Bytes& frame)> queue_for;
  // If this is set, it gets each mbuf that has been sent, and must free it.
  std::function<void(rte_mbuf*)> on_sent;
  // The pool that RX mbufs come from. Null means the port's own pool.
  rte_mempool* pool = nullptr;
  // A frame longer than this is received as a chain of mbufs.
  size_t segment_size = SIZE_MAX;
  // If this is not 0, a long frame arrives in three mbufs, as zero_copy sends it: this many bytes of headers,
  // the payload, and the ICRC.
  size_t headers_size = 0;

  std::optional<Bytes> take() override;
  bool give(const Bytes& frame) override;

 private:
  Side side_;
};

struct RingPorts {
  RingPort a{Side::a}, b{Side::b};
};

// Two net_ring ports with a cable between them.
struct RingCable : RingPorts, Cable {
  RingCable() : Cable(a, b) {}
};

}  // namespace rdmapmd::test
