#pragma once

#include "common/mellanox/base/port.h"
#include "common/mellanox/services.h"

namespace rdmapmd::mellanox {

// A poll group's side of connection management.
class Management final : cm::Network {
 public:
  Management(rdmapmd::Group& group, uint32_t slot, const Port& port, Services& services)
      : agent(group, *this, slot), slot_(slot), port_(port), services_(services) {}

  // Sends the letters whose next hops have been found since.
  void resume();

  cm::Agent agent;

 private:
  struct Letter {
    cm::Mad mad;
    wire::Address gid;
    NeighbourRef next_hop;
  };

  [[nodiscard]] Time now() const override { return clock_.now(); }
  [[nodiscard]] ibv_mtu mtu() const override { return port_.path_mtu(); }
  [[nodiscard]] bool owns(const wire::Address& ip) const override { return port_.owns(ip); }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override { return port_.path_to(ip); }
  [[nodiscard]] Result<cm::Path> path_back(const wire::Address& from) const override {
    return port_.path_back(from);
  }
  [[nodiscard]] Result<cm::Path> path_of(const ibv_path_record& record) const override {
    return port_.path_of(record);
  }
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override {
    return services_.table.claim(binding, old, slot_);
  }
  void send(const cm::Mad& mad, const wire::Address& gid, cm::Recipient recipient) override;

  uint32_t slot_;
  const Port& port_;
  Services& services_;
  Clock clock_ = Clock::of_eal();
  std::vector<Letter> outbox_;
};

}  // namespace rdmapmd::mellanox
