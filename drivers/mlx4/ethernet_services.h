#pragma once

#include "common/mellanox/hcr/mlx_qp.h"
#include "common/roce_services.h"
#include "mlx4/base/hw_qp.h"

namespace rdmapmd::mlx4 {

// The queues behind a RoCE port's services: an Ethernet QP for ARP and neighbour discovery, and QP1 for the
// CM. QP1 receives both versions of RoCE but sends only v1, so on v2 a third QP sends the MADs.
class EthernetServices final : public RoceServices {
 public:
  EthernetServices(HcrAdapter& adapter, const EthernetPort& port);

  void send(const cm::Mad& mad, const wire::Address& gid, const wire::Mac& next_hop) override;
  void poll(Time now) override {
    if (ethernet_qp_.has_received() || qp1_.has_received() || deadline() <= now) [[unlikely]]
      process();
  }
  void arm() override;

 private:
  void receive() override;
  void send_frame(std::span<const uint8_t> frame) override;
  [[nodiscard]] wire::Address multicast_dgid(const wire::Address& gid) const override {
    return port_.wire_gid(gid);
  }
  [[nodiscard]] HwQp::MlxPacket packet_to(const wire::Mac& to, std::span<const uint8_t> headers) const;
  [[nodiscard]] std::vector<uint8_t> mad_headers(const wire::Address& gid, const wire::Mac& next_hop);

  const EthernetPort& port_;
  MlxQp ethernet_qp_, qp1_;
  std::optional<MlxQp> v2_sender_;
  std::deque<McgTable::Member> steering_rules_;
  uint32_t psn_ = 0;
};

}  // namespace rdmapmd::mlx4
