#pragma once

#include <span>
#include <vector>

#include "rdmapmd.h"
#include "support/storage.h"
#include "transport/context.h"

namespace rdmapmd::roce {

// The counters below the transport. stats.cpp lists their xstat names in the same order.
enum class LinkStat : uint8_t {
  rx_frames,
  rx_bytes,
  tx_frames,
  tx_bytes,
  rx_arp,
  tx_arp,
  rx_handed_over,
  rx_drop_other_protocol,
  rx_drop_misaddressed,
  rx_drop_malformed,
  rx_drop_pkey,
  rx_drop_unknown_qp,
  rx_drop_wrong_peer,
  rx_drop_hand_over,
  tx_drop_no_neighbour,
  tx_drop_port_stalled,
  srq_pool_empty,
  rx_drop_broken_ring,
  tx_attached,
  tx_padding,
  tx_drop_memory_fault,
  direct_writes,
  direct_reads,
  tx_by_reference,
  tx_recalls,
  rx_drop_not_a_peer,
  count,
};

// The counters of one slot. They outlive its poll group, so that the device's totals never decrease.
struct alignas(kCacheLine) GroupStats {
  Counters<LinkStat> link;
  transport::Stats transport;
};

// `others` has the counts that belong to no group, such as the direct transfers of peers.
std::vector<rdmapmd_xstat> sum_xstats(std::span<const GroupStats> groups, const GroupStats& others);

}  // namespace rdmapmd::roce
