#pragma once

#include "common/mellanox/hcr/adapter.h"
#include "mlx4/card_events.h"
#include "mlx4/settings.h"

namespace rdmapmd::mlx4 {

// The shared state of a ConnectX-3 device. Its port runs Ethernet or InfiniBand.
class Adapter final : public HcrAdapter {
 public:
  Adapter(std::unique_ptr<pci::Device> device, const Settings& settings);

  std::unique_ptr<HcrQp> make_hw_qp(const HcrQp::Attr& attr) override;
  [[nodiscard]] AddressVector address_vector(const ibv_ah_attr& address, uint32_t pd) const override;

  Hca& mlx4_hca = static_cast<Hca&>(hca);
  const bool uses_blue_flame;
  CardEvents card_events{*this};
};

}  // namespace rdmapmd::mlx4
