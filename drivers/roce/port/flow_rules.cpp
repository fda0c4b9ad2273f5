#include "roce/port/flow_rules.h"

#include "rdmapmd_config.h"
#include "roce/log.h"
#include "wire/headers.h"

namespace rdmapmd::roce {

// A connection keeps its UDP source port, so RSS does not reorder its frames.
void FlowRules::enable_rss(const rte_eth_dev_info& info, rte_eth_conf& configuration) {
  const uint64_t hashes =
      info.flow_type_rss_offloads & (RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_UDP);
  if (hashes == 0) return;
  configuration.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
  configuration.rx_adv_conf.rss_conf.rss_hf = hashes;
}

FlowRules::FlowRules(uint16_t port, const Settings& settings) : port_(port) {
  rules_.reserve(settings.subnets.size() * settings.groups);
  for (const Subnet& subnet : settings.subnets)
    for (uint32_t slot = 0; slot < settings.groups; ++slot)
      if (!add_rule(static_cast<uint16_t>(slot), !subnet.address.is_ipv4(), settings.vlan != 0)) break;
}

FlowRules::~FlowRules() {
  for (rte_flow* rule : rules_) rte_flow_destroy(port_, rule, nullptr);
}

// The rule matches the slot, which is the top bits of the BTH's destination QP. NICs match whole 16-bit
// words, so the pattern includes the byte before, masked out.
bool FlowRules::add_rule(uint16_t slot, bool v6, bool tagged) {
  constexpr unsigned kShift = config::kQpIndexBits - 16;
  const std::array<uint8_t, 2> spec{0, static_cast<uint8_t>(slot << kShift)},
      mask{0, uint8_t{0xff} >> kShift << kShift};
  const rte_flow_item_raw bth{.relative = 1,
                              .offset = offsetof(wire::Bth, congestion_and_qp),
                              .length = spec.size(),
                              .pattern = spec.data()};
  const rte_flow_item_raw bth_mask{.relative = 1,
                                   .search = 1,
                                   .offset = -1,
                                   .limit = UINT16_MAX,
                                   .length = UINT16_MAX,
                                   .pattern = mask.data()};
  const rte_flow_item_udp udp{{.dst_port = RTE_BE16(wire::kRocePort)}}, udp_mask{{.dst_port = UINT16_MAX}};
  const std::array<rte_flow_item, 6> pattern{
      {{.type = RTE_FLOW_ITEM_TYPE_ETH},
       {.type = tagged ? RTE_FLOW_ITEM_TYPE_VLAN : RTE_FLOW_ITEM_TYPE_VOID},
       {.type = v6 ? RTE_FLOW_ITEM_TYPE_IPV6 : RTE_FLOW_ITEM_TYPE_IPV4},
       {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &udp_mask},
       {.type = RTE_FLOW_ITEM_TYPE_RAW, .spec = &bth, .mask = &bth_mask},
       {.type = RTE_FLOW_ITEM_TYPE_END}}};
  const rte_flow_action_queue queue{slot};
  const std::array<rte_flow_action, 2> actions{
      {{RTE_FLOW_ACTION_TYPE_QUEUE, &queue}, {RTE_FLOW_ACTION_TYPE_END}}};
  const rte_flow_attr attributes{.ingress = 1};
  rte_flow_error error{};
  rte_flow* rule = rte_flow_create(port_, &attributes, pattern.data(), actions.data(), &error);
  if (rule != nullptr)
    rules_.push_back(rule);
  else
    kLog(RTE_LOG_INFO, "port {} cannot steer by QP number, so groups will hand frames over: {}", port_,
         error.message != nullptr ? error.message : "");
  return rule != nullptr;
}

}  // namespace rdmapmd::roce
