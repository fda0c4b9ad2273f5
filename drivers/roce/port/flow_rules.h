#pragma once

#include <rte_ethdev.h>
#include <rte_flow.h>

#include <vector>

#include "roce/port/settings.h"
#include "support/non_movable.h"

namespace rdmapmd::roce {

// The rte_flow rules that steer each frame to the RX queue of its QP's poll group. They are optional: if the
// NIC rejects them, frames reach their group through its handover ring.
class FlowRules : NonMovable {
 public:
  // RSS spreads the work of receiving over the groups where no rule matches.
  static void enable_rss(const rte_eth_dev_info& info, rte_eth_conf& configuration);

  FlowRules(uint16_t port, const Settings& settings);
  ~FlowRules();

  // Call this if the port was removed, which has destroyed its rules.
  void forget_rules() { rules_.clear(); }

 private:
  bool add_rule(uint16_t slot, bool v6, bool tagged);

  uint16_t port_;
  std::vector<rte_flow*> rules_;
};

}  // namespace rdmapmd::roce
