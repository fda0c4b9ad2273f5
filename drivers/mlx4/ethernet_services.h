#pragma once

#include "common/mellanox/raw_qp.h"
#include "mlx4/base/queue_pair.h"

namespace rdmapmd::mlx4 {

// ARP, neighbour discovery, and carrying the letters of connection management.
class EthernetServices final : public Services {
 public:
  EthernetServices(mellanox::Adapter& adapter, const EthernetPort& port);

  NeighbourRef neighbour_for(const wire::Address& gid, bool patient) override;
  void send(const cm::Mad& mad, const wire::Address& gid, const wire::Mac& next_hop) override;
  void serve(Time now) override {
    if (ethernet_.has_arrivals() || qp1_.has_arrivals() || deadline() <= now) [[unlikely]]
      work();
  }
  void arm() override;
  [[nodiscard]] Time deadline() const override { return neighbours_.deadline(); }

 private:
  void work();
  void on_frame(std::span<const uint8_t> frame);
  void on_datagram(std::span<const uint8_t> datagram);
  void send_frame(const wire::ControlFrame& frame);
  [[nodiscard]] QueuePair::Frame frame_to(const wire::Mac& to, std::span<const uint8_t> headers) const;
  [[nodiscard]] std::vector<uint8_t> headers_to(const wire::Address& gid, const wire::Mac& next_hop);

  const EthernetPort& port_;
  const wire::LocalAddresses self_;
  const Clock clock_ = Clock::of_eal();
  std::mutex mutex_;
  RawQp ethernet_, qp1_;
  std::optional<RawQp> v2_sender_;
  std::deque<Steering::Member> steered_;
  NeighbourTable neighbours_;
  uint32_t psn_ = 0;
};

}  // namespace rdmapmd::mlx4
