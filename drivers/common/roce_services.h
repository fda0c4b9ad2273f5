#pragma once

#include <array>
#include <mutex>
#include <span>

#include "common/addressing.h"
#include "common/port_services.h"

namespace rdmapmd {

// The services of a RoCE port that are the same on every card: ARP, IPv6 neighbour discovery, and the
// delivery of what QP1 receives. A driver adds the queues: QP1, and one for raw Ethernet frames.
class RoceServices : public PortServices {
 public:
  NeighbourRef neighbour_for(const wire::Address& gid, bool may_block) final;
  std::vector<std::string> neighbours() final {
    const std::scoped_lock lock(mutex_);
    return neighbours_.describe();
  }
  [[nodiscard]] Time deadline() const final { return neighbours_.deadline(); }

 protected:
  RoceServices(std::deque<GroupEventQueue>& event_queues, const Addressing& addressing, const wire::Mac& mac,
               const Log& log);

  // Passes all that the driver's queues have received to on_frame() and on_gsi_datagram(). It is called with
  // `mutex_` held, as is send_frame().
  virtual void receive() = 0;
  // Sends a whole Ethernet frame, which already has its VLAN tag.
  virtual void send_frame(std::span<const uint8_t> frame) = 0;
  // The DGID of packets to a multicast group, from which their destination MAC address follows.
  [[nodiscard]] virtual wire::Address multicast_dgid(const wire::Address& gid) const = 0;

  // Calls receive(), and runs the neighbour table's timers.
  void process();
  // `frame` still has its VLAN tag.
  void on_frame(std::span<const uint8_t> frame);
  // `datagram` starts with the 40 bytes of the GRH.
  void on_gsi_datagram(std::span<const uint8_t> datagram);
  // The destinations that the driver must steer to its Ethernet queue: the port's own MAC address, broadcast,
  // and the solicited-node multicast address.
  [[nodiscard]] std::array<wire::Mac, 3> macs_to_receive() const;

  const wire::LocalAddresses self_;
  std::mutex mutex_;  // for the neighbour table and the driver's queues

 private:
  const Addressing& addressing_;
  const Clock clock_ = Clock::of_eal();
  NeighbourTable neighbours_;
};

}  // namespace rdmapmd
