#include "mlx4/probe.h"

#include "common/mellanox/hcr/limits.h"
#include "mlx4/group.h"

namespace rdmapmd::mlx4 {
namespace {

class Device final : public mellanox::Device {
 public:
  explicit Device(std::unique_ptr<Adapter> opened) : mellanox::Device(std::move(opened), describe) {}

  std::vector<rdmapmd_xstat> xstats() override;
  Made<rdmapmd::Group> create_group() override { return std::make_unique<Group>(*this, free_slot()); }

 private:
  // The last outputs of QUERY_IF_STAT (mlx4_get_counter_stats) and DIAG_RPRT (mlx4_query_diag_counters). They
  // are kept, so that a failed device still has counters.
  std::array<Be64, 6> if_stat_{};
  std::array<Be32, 66> diag_counters_{};
};

std::vector<rdmapmd_xstat> Device::xstats() {
  constexpr uint8_t kTransportErrors = 2;
  const auto& own = static_cast<Adapter&>(*adapter);
  Hcr& hcr = own.hca.hcr;
  if (own.mlx4_hca.features.counters && !hcr.has_failed()) {
    if_stat_ = hcr.query<decltype(if_stat_)>({Opcode::QUERY_IF_STAT, adapter->port->number - 1U});
    diag_counters_ = hcr.query<decltype(diag_counters_)>({Opcode::DIAG_RPRT, 0, kTransportErrors});
  }
  const auto diagnostic = [this](size_t offset) {
    return uint64_t{diag_counters_.at(offset / sizeof(Be32))};
  };
  const CardEvents& card_events = own.card_events;
  return {{"rx_frames", if_stat_[2]},
          {"rx_bytes", if_stat_[3]},
          {"tx_frames", if_stat_[4]},
          {"tx_bytes", if_stat_[5]},
          {"tx_rnr_naks", diagnostic(0x68)},
          {"rx_rnr_naks", diagnostic(0x6c)},
          {"tx_sequence_naks", diagnostic(0x100)},
          {"rx_sequence_naks", diagnostic(0x104)},
          {"srq_pool_empty", adapter->srq_pool_empty},
          {"tx_drop_no_neighbour", adapter->services->mads_without_neighbour},
          {"rx_drop_hand_over", adapter->services->mads_not_handed_over},
          {"temperature_warnings", card_events.temperature_warnings},
          {"cable_warnings", card_events.cable_warnings}};
}

}  // namespace

Made<rdmapmd::Device> probe(std::unique_ptr<pci::Device> card, Devargs& devargs) {
  auto settings = Settings::read(devargs);
  RDMAPMD_TRY(settings);
  return std::make_unique<Device>(std::make_unique<Adapter>(std::move(card), *settings));
}

}  // namespace rdmapmd::mlx4
