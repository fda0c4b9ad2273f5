#pragma once

#include "common/mellanox/hcr/infiniband_port.h"
#include "common/mellanox/hcr/mlx_qp.h"

namespace rdmapmd::mellanox {

// The services of an InfiniBand port. QP0 carries SMPs between the SM and the firmware's SMA. QP1 carries
// performance MADs to the firmware's PMA, and CM MADs to and from the poll groups.
class InfinibandServices final : public PortServices {
 public:
  InfinibandServices(HcrAdapter& adapter, InfinibandPort& port);

  // InfiniBand has no ARP: every address counts as resolved.
  NeighbourRef neighbour_for(const wire::Address& /*gid*/, bool /*may_block*/) override {
    return no_next_hop_;
  }
  void send(const cm::Mad& mad, const wire::Address& to, const wire::Mac& next_hop) override;
  void poll(Time /*now*/) override {
    if (qp0_.has_received() || qp1_.has_received()) [[unlikely]]
      process();
  }
  void arm() override;

 private:
  void process();
  void on_smp(Smp smp, const ibv_wc& wc);
  void on_gmp(const Smp& mad, const ibv_wc& wc);
  void send(uint32_t from_qp, const Smp& mad, const cm::LidAddress& to, uint32_t to_qp);

  InfinibandPort& port_;
  EventRouter& router_;
  const NeighbourRef no_next_hop_ = std::make_shared<Neighbour>(wire::Mac{});
  std::mutex mutex_;
  MlxQp qp0_, qp1_;
  std::unique_ptr<ScopedCommand> init_port_;
  uint32_t psn_ = 0;
};

}  // namespace rdmapmd::mellanox
