#pragma once

#include "common/mellanox/base/infiniband_port.h"
#include "common/mellanox/raw_qp.h"

namespace rdmapmd::mellanox {

// On InfiniBand: passes management datagrams between the subnet and the card's agent, and carries the letters
// of connection management.
class SubnetServices final : public Services {
 public:
  SubnetServices(Adapter& adapter, InfinibandPort& port);

  // A LID needs no search.
  NeighbourRef neighbour_for(const wire::Address& /*gid*/, bool /*patient*/) override { return anyone_; }
  void send(const cm::Mad& mad, const wire::Address& to, const wire::Mac& next_hop) override;
  void serve(Time /*now*/) override {
    if (qp0_.has_arrivals() || qp1_.has_arrivals()) [[unlikely]]
      work();
  }
  void arm() override;

 private:
  void work();
  void on_subnet_datagram(Smp smp, const ibv_wc& wc);
  void on_general_datagram(const Smp& mad, const ibv_wc& wc);
  void send(uint32_t from_qp, const Smp& mad, const cm::LidAddress& to, uint32_t to_qp);

  InfinibandPort& port_;
  EventRouter& router_;
  const NeighbourRef anyone_ = std::make_shared<Neighbour>(wire::Mac{});
  std::mutex mutex_;
  RawQp qp0_, qp1_;
  std::unique_ptr<Lease> running_;
  uint32_t psn_ = 0;
};

}  // namespace rdmapmd::mellanox
