#pragma once

#include <rte_ethdev.h>
#include <rte_flow.h>

#include <vector>

#include "roce/port/settings.h"
#include "support/non_movable.h"

namespace rdmapmd::roce {

// Rules that bring each frame to the queue of its QP's poll group. Without them it crosses a ring, so a NIC
// may refuse any.
class FlowRules : NonMovable {
 public:
  // By RSS, which shares out the work of receiving where there are no rules.
  static void enable_rss(const rte_eth_dev_info& info, rte_eth_conf& configuration);

  FlowRules(uint16_t port, const Settings& settings);
  ~FlowRules();

  // For a port that was removed, and took its rules with it.
  void forget_rules() { rules_.clear(); }

 private:
  bool add_rule(uint16_t slot, bool v6, bool tagged);

  uint16_t port_;
  std::vector<rte_flow*> rules_;
};

}  // namespace rdmapmd::roce
