#pragma once

#include "common/roce_services.h"
#include "mlx5/ethernet_queues.h"

namespace rdmapmd::mlx5 {

// Runs ARP, neighbour discovery and the CM's MADs on the driver's own queues.
class EthernetServices final : public RoceServices {
 public:
  explicit EthernetServices(Adapter& adapter);

  void send(const cm::Mad& mad, const wire::Address& gid, const wire::Mac& next_hop) override;
  void poll(Time now) override {
    if (frames_.receiver.has_received() || qp1_.receiver.has_received() || deadline() <= now) [[unlikely]]
      process();
  }
  void arm() override;

 private:
  void receive() override;
  void send_frame(std::span<const uint8_t> frame) override { frames_.send(frame); }
  [[nodiscard]] wire::Address multicast_dgid(const wire::Address& gid) const override { return gid; }

  const Port& port_;
  const Port::MulticastMac broadcast_, solicited_node_;
  EthernetQueues frames_;
  GsiQp qp1_;
};

}  // namespace rdmapmd::mlx5
