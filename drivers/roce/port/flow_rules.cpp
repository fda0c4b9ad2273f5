#include "roce/port/flow_rules.h"

#include <rte_version.h>

#include "rdmapmd_config.h"
#include "roce/log.h"
#include "wire/headers.h"

namespace rdmapmd::roce {
namespace {

// A slot is the top bits of the destination QP's first byte.
constexpr unsigned kSlotShift = config::kQpIndexBits - 16;
constexpr uint8_t kSlotMask = uint8_t{0xff} >> kSlotShift << kSlotShift;
constexpr rte_flow_item kNoItem{.type = RTE_FLOW_ITEM_TYPE_VOID};

}  // namespace

// A connection keeps its UDP source port, so RSS does not reorder its frames.
void FlowRules::enable_rss(const rte_eth_dev_info& info, rte_eth_conf& configuration) {
  const uint64_t hashes =
      info.flow_type_rss_offloads & (RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_UDP);
  if (hashes == 0) return;
  configuration.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
  configuration.rx_adv_conf.rss_conf.rss_hf = hashes;
}

FlowRules::FlowRules(uint16_t port, const Settings& settings)
    : port_(port), queues_(static_cast<uint16_t>(settings.groups)), tagged_(settings.vlan != 0) {
  rules_.reserve(settings.subnets.size() * (queues_ + 2U));
  for (const Subnet& subnet : settings.subnets) {
    const bool v6 = !subnet.address.is_ipv4();
    const size_t before = rules_.size();
    if (steer_by_bth(v6)) continue;
    destroy_from(before);
    if (!steer_by_raw_bytes(v6))
      kLog(RTE_LOG_INFO, "port {} cannot steer by QP number, so groups will hand frames over: {}", port_,
           error_.message != nullptr ? error_.message : "");
  }
}

void FlowRules::destroy_from(size_t first) {
  for (; rules_.size() > first; rules_.pop_back()) rte_flow_destroy(port_, rules_.back(), nullptr);
}

// mlx5 matches a BTH only outside group 0, so RoCE jumps to group 1. A frame that matches no rule there would
// go to the kernel, so a catch-all rule sends the frames for joined processes and XRC targets to queue 0.
bool FlowRules::steer_by_bth([[maybe_unused]] bool v6) {
#if RTE_VERSION >= RTE_VERSION_NUM(23, 7, 0, 0)
  const rte_flow_action_jump jump{1};
  rte_flow_item_ib_bth spec{}, mask{};
  mask.hdr.dst_qp[0] = kSlotMask;
  for (rte_flow_action_queue queue{0}; queue.index < queues_; ++queue.index) {
    spec.hdr.dst_qp[0] = static_cast<uint8_t>(queue.index << kSlotShift);
    if (!add_rule({.group = jump.group}, v6,
                  {.type = RTE_FLOW_ITEM_TYPE_IB_BTH, .spec = &spec, .mask = &mask},
                  {RTE_FLOW_ACTION_TYPE_QUEUE, &queue}))
      return false;
  }
  const rte_flow_action_queue lead{0};
  return add_rule({.group = jump.group, .priority = 1}, v6, kNoItem, {RTE_FLOW_ACTION_TYPE_QUEUE, &lead}) &&
         add_rule({}, v6, kNoItem, {RTE_FLOW_ACTION_TYPE_JUMP, &jump});
#else
  return false;
#endif
}

// NICs match whole 16-bit words, so the pattern includes the byte before the slot, masked out.
bool FlowRules::steer_by_raw_bytes(bool v6) {
  std::array<uint8_t, 2> bytes{};
  const std::array<uint8_t, 2> bits{0, kSlotMask};
  const rte_flow_item_raw spec{.relative = 1,
                               .offset = offsetof(wire::Bth, congestion_and_qp),
                               .length = bytes.size(),
                               .pattern = bytes.data()};
  const rte_flow_item_raw mask{.relative = 1,
                               .search = 1,
                               .offset = -1,
                               .limit = UINT16_MAX,
                               .length = UINT16_MAX,
                               .pattern = bits.data()};
  for (rte_flow_action_queue queue{0}; queue.index < queues_; ++queue.index) {
    bytes[1] = static_cast<uint8_t>(queue.index << kSlotShift);
    if (!add_rule({}, v6, {.type = RTE_FLOW_ITEM_TYPE_RAW, .spec = &spec, .mask = &mask},
                  {RTE_FLOW_ACTION_TYPE_QUEUE, &queue}))
      return false;
  }
  return true;
}

bool FlowRules::add_rule(rte_flow_attr attributes, bool v6, const rte_flow_item& after_udp,
                         const rte_flow_action& action) {
  const rte_flow_item_udp udp{{.dst_port = RTE_BE16(wire::kRocePort)}}, udp_mask{{.dst_port = UINT16_MAX}};
  const std::array<rte_flow_item, 6> pattern{
      {{.type = RTE_FLOW_ITEM_TYPE_ETH},
       tagged_ ? rte_flow_item{.type = RTE_FLOW_ITEM_TYPE_VLAN} : kNoItem,
       {.type = v6 ? RTE_FLOW_ITEM_TYPE_IPV6 : RTE_FLOW_ITEM_TYPE_IPV4},
       {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &udp_mask},
       after_udp,
       {.type = RTE_FLOW_ITEM_TYPE_END}}};
  const std::array<rte_flow_action, 2> actions{{action, {RTE_FLOW_ACTION_TYPE_END}}};
  attributes.ingress = 1;
  rte_flow* rule = rte_flow_create(port_, &attributes, pattern.data(), actions.data(), &error_);
  if (rule != nullptr) rules_.push_back(rule);
  return rule != nullptr;
}

}  // namespace rdmapmd::roce
