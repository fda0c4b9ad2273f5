#include "mlx5/counters.h"

namespace rdmapmd::mlx5 {

Counters::Counters(Adapter& adapter) : adapter_(adapter), at_open_(query_traffic()), traffic_(at_open_) {}

// Sums the four counters of Traffic over the five kinds of traffic: RoCE unicast and multicast, and Ethernet
// broadcast, unicast and multicast (struct mlx5_ifc_query_vport_counter_out_bits).
Counters::Traffic Counters::query_traffic() const {
  constexpr uint32_t kFirst = 0x180, kKinds = 5;
  Traffic sums{};
  if (!adapter_.hca.caps.vport_counters) return sums;
  const auto output = adapter_.hca.commands.run<0x210>(Mailbox<0x20>(Op::QUERY_VPORT_COUNTER));
  for (uint32_t i = 0; i < kKinds * sums.size(); ++i) sums[i % sums.size()] += output.get64(kFirst + 64 * i);
  return sums;
}

std::vector<rdmapmd_xstat> Counters::read() {
  constexpr Field counter_set_id{0xf8, 8};
  Hca& hca = adapter_.hca;
  if (!hca.health.has_failed()) {
    traffic_ = query_traffic();
    q_counters_ = hca.commands.run<0x100>(
        Mailbox<0x20>(Op::QUERY_Q_COUNTER).set(counter_set_id, adapter_.counter_set.number));
  }
  const auto traffic = [this](size_t i) { return traffic_[i] - at_open_[i]; };
  const auto q_counter = [this](bool exists, uint32_t offset) -> uint64_t {
    return exists ? q_counters_.get({offset, 32}) : 0;
  };
  const bool retransmissions = hca.caps.retransmission_counters;
  return {{"rx_frames", traffic(0)},
          {"rx_bytes", traffic(1)},
          {"tx_frames", traffic(2)},
          {"tx_bytes", traffic(3)},
          {"rx_drop_no_receive", q_counter(true, 0x180)},
          {"rx_drop_out_of_sequence", q_counter(hca.caps.sequence_counters, 0x1c0)},
          {"rx_drop_duplicate", q_counter(retransmissions, 0x200)},
          {"rx_rnr_naks", q_counter(retransmissions, 0x240)},
          {"rx_sequence_naks", q_counter(retransmissions, 0x280)},
          {"ack_timeouts", q_counter(retransmissions, 0x300)},
          {"srq_pool_empty", adapter_.srq_pool_empty},
          {"tx_drop_no_neighbour", adapter_.services->mads_without_neighbour},
          {"rx_drop_hand_over", adapter_.services->mads_not_handed_over},
          {"firmware_page_refusals", hca.pages.refused_requests},
          {"temperature_warnings", adapter_.async_eq.temperature_warnings}};
}

}  // namespace rdmapmd::mlx5
