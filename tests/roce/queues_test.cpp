// Four poll groups on a port with four queues: RSS, rte_flow steering, and forwarding between groups.
#include <rte_ethdev.h>
#include <rte_flow.h>

#include <list>

#include "roce.h"

// No virtual PMD can match payload bytes, so these overrides imitate a NIC's rte_flow rules.
struct rte_flow {
  uint16_t port, udp_port, queue;
  size_t udp_at, offset;
  std::vector<uint8_t> bytes, mask;

  [[nodiscard]] bool matches(const std::vector<uint8_t>& frame) const {
    const size_t start = udp_at + 8 + offset;
    bool same = frame.size() >= start + bytes.size() && frame[14] >> 4 == (udp_at == 34 ? 4 : 6) &&
                rdmapmd::view<rdmapmd::Be16>(&frame[udp_at + 2]) == be16toh(udp_port);
    for (size_t i = 0; same && i < bytes.size(); ++i) same = (frame[start + i] & mask[i]) == bytes[i];
    return same;
  }
};

namespace {
bool accepts_flow_rules = false;
std::list<rte_flow> flow_rules;
}  // namespace

rte_flow* rte_flow_create(uint16_t port, const rte_flow_attr* /*attr*/, const rte_flow_item* item,
                          const rte_flow_action* actions, rte_flow_error* /*error*/) {
  if (!accepts_flow_rules) return nullptr;
  rte_flow& rule = flow_rules.emplace_back(
      rte_flow{.port = port, .queue = static_cast<const rte_flow_action_queue*>(actions->conf)->index});
  for (; item->type != RTE_FLOW_ITEM_TYPE_END; ++item) {
    if (item->type == RTE_FLOW_ITEM_TYPE_IPV4) rule.udp_at = 34;
    if (item->type == RTE_FLOW_ITEM_TYPE_IPV6) rule.udp_at = 54;
    if (item->type == RTE_FLOW_ITEM_TYPE_UDP)
      rule.udp_port = static_cast<const rte_flow_item_udp*>(item->spec)->hdr.dst_port;
    if (item->type != RTE_FLOW_ITEM_TYPE_RAW) continue;
    const auto *raw = static_cast<const rte_flow_item_raw*>(item->spec),
               *mask = static_cast<const rte_flow_item_raw*>(item->mask);
    rule.offset = static_cast<size_t>(raw->offset);
    rule.bytes.assign(raw->pattern, raw->pattern + raw->length);
    rule.mask.assign(mask->pattern, mask->pattern + raw->length);
  }
  return &rule;
}

int rte_flow_destroy(uint16_t /*port*/, rte_flow* rule, rte_flow_error* /*error*/) {
  flow_rules.remove_if([rule](const rte_flow& each) { return &each == rule; });
  return 0;
}

namespace rdmapmd::test {
namespace {

class FourQueues : public PortTest {
 protected:
  FourQueues() : PortTest("", ",groups=4") {}

  // Spreads frames over the RX queues by a hash of their headers, as RSS does.
  void spread_over_queues() {
    ports().b.queue_for = [](const Bytes& frame) {
      return (frame.at(34) + frame.at(35) + frame.at(21)) % 4U;
    };
  }

  // Sends on eight connections into each of `count` poll groups at once. Returns how many frames were
  // forwarded from one group to another.
  uint64_t stream(size_t count, uint8_t gid_index = 0) {
    while (groups.size() < count) groups.push_back(b.make_group());
    const Buffer& out = a.make_buffer(20'000);
    std::vector<std::pair<rdmapmd_cq*, const Buffer*>> ends;
    std::vector<rdmapmd_qp*> senders;
    for (size_t i = 0; i < 8 * count; ++i) {
      rdmapmd_qp_init init = b.qp_init();
      init.send_cq = init.recv_cq = b.make_cq(4, groups[i % count]);
      const Pair pair = connect({a.make_qp(), check(b.try_make(init, groups[i % count]))},
                                {.mtu = IBV_MTU_4096, .gid_index = gid_index});
      post_recv(pair.b, 0, {ends.emplace_back(init.recv_cq, &b.make_buffer(20'000)).second->all()});
      senders.push_back(pair.a);
    }
    settle();
    const uint64_t before = b.xstat("rx_handed_over");
    for (rdmapmd_qp* qp : senders) post(qp, {.sg_list = {out.all()}});
    EXPECT_EQ(outcomes(a.cq, senders.size()), Outcomes(senders.size(), {0}));
    for (const auto& [cq, in] : ends) {
      EXPECT_EQ(completion(cq).status, IBV_WC_SUCCESS);
      EXPECT_TRUE(in->bytes == out.bytes);
    }
    EXPECT_EQ(a.xstat("tx_retransmits"), 0U);
    return b.xstat("rx_handed_over") - before;
  }

  std::vector<rdmapmd_group*> groups{b.group};
};

TEST_F(FourQueues, FramesOnQueueZeroAreForwardedToTheOtherGroups) { EXPECT_EQ(stream(4), 3 * 8 * 5U); }

TEST_F(FourQueues, ForwardedFramesOfADestroyedGroupAreCountedAsDrops) {
  rdmapmd_group* second = b.make_group();
  rdmapmd_qp_init init = b.qp_init();
  init.send_cq = init.recv_cq = b.make_cq(4, second);
  const Pair pair = connect({a.make_qp(), check(b.try_make(init, second))});
  settle();
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE});
  fabric->pump();
  rdmapmd_progress(b.group);
  for (const void* handle : std::array<const void*, 3>{pair.b, init.send_cq, second})
    check(b.destroy(handle));
  EXPECT_EQ(b.xstat("rx_drop_hand_over"), 1U);
}

TEST_F(FourQueues, FramesOnAnyQueueReachTheirGroups) {
  spread_over_queues();
  EXPECT_GT(stream(4), 0U);
}

TEST_F(FourQueues, QueuesThatHaveNoGroupArePolledToo) {
  ports().b.queue_for = [](const Bytes& /*frame*/) { return 3U; };
  EXPECT_EQ(stream(1), 0U);
  EXPECT_EQ(stream(2), 8 * 5U);
}

TEST_F(FourQueues, AMulticastOnAnyQueueReachesEachGroupOnce) {
  const ibv_gid address = gid_of("239.1.2.3");
  std::vector<std::pair<rdmapmd_qp*, rdmapmd_cq*>> members;
  while (groups.size() < 4) groups.push_back(b.make_group());
  for (rdmapmd_group* group : groups) {
    rdmapmd_qp_init init = b.qp_init(nullptr, IBV_QPT_UD);
    init.send_cq = init.recv_cq = b.make_cq(16, group);
    rdmapmd_qp* qp = members.emplace_back(b.make_ud_qp(init, group), init.recv_cq).first;
    check(rdmapmd_attach_mcast(qp, &address));
    for (uint64_t id = 0; id < 8; ++id) post_recv(qp, id, {b.make_buffer(64).all()});
  }
  for (unsigned queue = 0; queue < 4; ++queue) {
    ports().b.queue_for = [queue](const Bytes& /*frame*/) { return queue; };
    post(a.make_ud_qp(), {.remote = {0xffffff, kQkey}, .ah = a.make_ah(address)});
    for (const auto& [qp, cq] : members) EXPECT_EQ(completion(cq).wr_id, queue);
  }
  for (const auto& [qp, cq] : members) check(rdmapmd_detach_mcast(qp, &address));
}

// This is the first base class so that the port accepts flow rules before the device opens.
struct WithFlowRules {
  WithFlowRules() { accepts_flow_rules = true; }
  ~WithFlowRules() {
    accepts_flow_rules = false;
    EXPECT_TRUE(flow_rules.empty()) << "the device left flow rules in the port";
  }
};

class SteeredQueues : WithFlowRules, public FourQueues {};

TEST_F(SteeredQueues, NoFrameIsForwardedBetweenGroups) {
  ports().b.queue_for = [](const Bytes& frame) {
    const auto rule =
        std::ranges::find_if(flow_rules, [&](const rte_flow& each) { return each.matches(frame); });
    return rule != flow_rules.end() ? rule->queue : 0U;
  };
  EXPECT_EQ(stream(4), 0U);
  EXPECT_EQ(stream(4, 1), 0U);
}

TEST(Rss, IsUsedWhereThePortHasItUnlessItIsTurnedOff) {
  check(rte_dev_probe("net_null_rss"));
  uint16_t port = 0;
  check(rte_eth_dev_get_port_by_name("net_null_rss", &port));
  const auto hashes = [port](const char* more) {
    rdmapmd_device* device =
        check(rdmapmd_open(fmt::format("roce,port={},descriptors=64,ip=192.0.2.1/24{}", port, more).c_str()));
    rte_eth_conf configuration{};
    check(rte_eth_dev_conf_get(port, &configuration));
    check(rdmapmd_close(device));
    return configuration.rxmode.mq_mode == RTE_ETH_MQ_RX_RSS ? configuration.rx_adv_conf.rss_conf.rss_hf : 0;
  };
  EXPECT_EQ(hashes(",groups=2"), RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_UDP);
  EXPECT_EQ(hashes(",groups=2,rss=0"), 0U);
  EXPECT_EQ(hashes(""), 0U);
  check(rte_eal_hotplug_remove("vdev", "net_null_rss"));
}

}  // namespace
}  // namespace rdmapmd::test
