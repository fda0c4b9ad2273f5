#include "mlx4/probe.h"

#include "mlx4/xrc.h"

namespace rdmapmd::mlx4 {
namespace {

class Device final : public mellanox::Device {
 public:
  explicit Device(std::unique_ptr<Adapter> opened) : mellanox::Device(std::move(opened), "mlx4") {}

  std::vector<rdmapmd_xstat> xstats() override;
  Made<rdmapmd::Group> create_group() override { return std::make_unique<Group>(*this, vacant_slot()); }
  Made<rdmapmd::Xrcd> open_xrcd(const DomainKey& key) override { return Xrcd::open(*this, key); }

 private:
  // What they were when the card last answered.
  std::array<Be64, 6> traffic_{};
  std::array<Be32, 66> diagnostics_{};
};

std::vector<rdmapmd_xstat> Device::xstats() {
  constexpr uint8_t kTransportErrors = 2;
  Commands& commands = adapter->hca.commands;
  if (static_cast<Hca&>(adapter->hca).has.counters && !commands.has_given_up()) {
    traffic_ = commands.ask<decltype(traffic_)>({Opcode::QUERY_IF_STAT, adapter->port->number - 1U});
    diagnostics_ = commands.ask<decltype(diagnostics_)>({Opcode::DIAG_RPRT, 0, kTransportErrors});
  }
  const auto diagnostic = [this](size_t offset) { return uint64_t{diagnostics_.at(offset / sizeof(Be32))}; };
  return {{"rx_frames", traffic_[2]},
          {"rx_bytes", traffic_[3]},
          {"tx_frames", traffic_[4]},
          {"tx_bytes", traffic_[5]},
          {"tx_rnr_naks", diagnostic(0x68)},
          {"rx_rnr_naks", diagnostic(0x6c)},
          {"tx_sequence_naks", diagnostic(0x100)},
          {"rx_sequence_naks", diagnostic(0x104)},
          {"srq_pool_empty", adapter->empty_pools},
          {"tx_drop_no_neighbour", adapter->services->mads_without_neighbour},
          {"rx_drop_hand_over", adapter->services->mads_not_handed_over}};
}

}  // namespace

Made<rdmapmd::Device> probe(std::unique_ptr<pci::Device> card, Devargs& devargs) {
  auto settings = Settings::read(devargs);
  RDMAPMD_TRY(settings);
  return std::make_unique<Device>(std::make_unique<Adapter>(std::move(card), *settings));
}

}  // namespace rdmapmd::mlx4
