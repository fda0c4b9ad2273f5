#pragma once

#include "common/mellanox/base/port.h"
#include "common/mellanox/base/queue_pair.h"
#include "common/mellanox/base/steering.h"
#include "common/mellanox/event_router.h"
#include "common/mellanox/services.h"
#include "common/mellanox/settings.h"

namespace rdmapmd::mellanox {

// All that a device's poll groups share, in the order in which it comes up. A family adds the port and its
// services.
class Adapter : NonMovable {
 public:
  virtual ~Adapter() = default;

  virtual std::unique_ptr<QueuePair> make_queue_pair(const QueuePair::Ties& ties) = 0;
  // What a datagram's request says of its destination, but for the QP.
  [[nodiscard]] virtual DatagramSegment segment_for(const ibv_ah_attr& address, uint32_t pd) const = 0;

  // Numbers change from QP to QP, so that a late packet finds no heir. XRC has the top bit.
  uint32_t qp_number_for(const Number& index) {
    return static_cast<uint32_t>((qp_generation_++ * hca.layout.qps.entries | index.start()) % (1 << 23));
  }
  // For the driver's own queues.
  [[nodiscard]] uint32_t own_uar() const { return static_cast<uint32_t>(own_uar_.start()); }

 private:
  const std::unique_ptr<Hca> owned_hca_;
  Number own_uar_;
  std::atomic<uint32_t> qp_generation_ = arc4random();

 public:
  Hca& hca;
  // By slot. Group i has interrupt vector i, and the lead has slot 0.
  std::deque<Inbox> inboxes;
  EventRouter router;
  // In the driver's own PD, so it opens nothing to peers.
  PhysicalKey own_key;
  Steering steering;

  std::atomic<uint64_t> empty_pools = 0;
  std::unique_ptr<Port> port;
  std::unique_ptr<Services> services;

 protected:
  Adapter(std::unique_ptr<Hca> running, const Settings& settings);

  void start_infiniband(const Settings& settings);
  // Warns if the port is not active by then.
  void await_port(const Settings& settings);
};

}  // namespace rdmapmd::mellanox
