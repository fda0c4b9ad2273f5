// ARP, routes, link state, and what the software adapter transmits.
#include <rte_ethdev.h>

#include <thread>

#include "roce.h"
#include "wire/arp.h"

namespace rdmapmd::test {
namespace {

using wire::ArpFrame;

class Network : public RoceTest {
 protected:
  static constexpr wire::LocalAddresses kRouter{{2, 0, 0, 0, 0, 0xfe}, 0xc00002fe};

  static ibv_qp_attr path_to(wire::Ipv4Address address) {
    ibv_gid gid{};
    view<Be16>(&gid.raw[10]) = 0xffff;
    view<Be32>(&gid.raw[12]) = address;
    return QpParams{}.attributes(gid, 5);
  }

  void inject_arp_to_a(const ArpFrame& arp) {
    const auto bytes = std::bit_cast<std::array<uint8_t, sizeof arp>>(arp);
    cable().inject(Side::b, {{bytes.begin(), bytes.end()}});
    settle();
  }

  ArpFrame last_arp_of_a() {
    const auto frames = cable().take_captured_other(Side::a);
    return view<ArpFrame>(frames.at(frames.size() - 1).bytes.data());
  }

  static inline const SendWr kPing{.opcode = IBV_WR_RDMA_WRITE};
};

TEST_F(Network, ArpIsAnsweredForOurAddressOnly) {
  inject_arp_to_a(ArpFrame::request(kRouter, 0xc0000203));
  EXPECT_TRUE(cable().take_captured_other(Side::a).empty());
  inject_arp_to_a(ArpFrame::request(kRouter, 0xc0000201));
  const ArpFrame reply = last_arp_of_a();
  EXPECT_EQ(reply.operation, ArpFrame::kReply);
  EXPECT_EQ(reply.ethernet.destination, kRouter.mac);
  EXPECT_EQ(reply.sender_ip, 0xc0000201);
}

TEST_F(Network, WrsWaitForALateArpReplyAndSpendNoRetry) {
  cable().carries_arp = false;
  const Pair pair = connect({.timeout = 14, .retry_cnt = 0});
  post(pair.a, kPing);
  size_t requests = 0;
  until([&] { return (requests += cable().take_captured_other(Side::a).size()) >= 3; });
  EXPECT_TRUE(cable().take_captured(Side::a).empty());
  cable().carries_arp = true;
  EXPECT_EQ(completion(a.cq).status, IBV_WC_SUCCESS);
}

TEST_F(Network, AHostThatNeverAnswersFailsItsQpsAndCanComeUpLater) {
  cable().carries_arp = false;
  EXPECT_EQ(run(connect({.timeout = 8}), kPing), IBV_WC_RETRY_EXC_ERR);
  EXPECT_GT(a.xstat("tx_drop_no_neighbour"), 0U);
  cable().carries_arp = true;
  EXPECT_EQ(run(connect(), kPing), IBV_WC_SUCCESS);
}

TEST_F(Network, AnotherSubnetIsReachedThroughTheGatewayEvenIfItsMacChanges) {
  rdmapmd_qp* qp = a.make_qp();
  bring_up(qp, path_to(0xc6336407));
  settle();
  const ArpFrame request = last_arp_of_a();
  EXPECT_EQ(request.target_ip, kRouter.ip);
  for (const wire::Mac& mac : {kRouter.mac, wire::Mac{2, 0, 0, 0, 0, 0xfd}}) {
    inject_arp_to_a(ArpFrame::reply({mac, kRouter.ip}, request.sender()));
    post(qp, kPing);
    settle();
    const wire::Ipv4UdpHeaders headers = cable().take_captured(Side::a).at(0).ipv4_headers();
    EXPECT_EQ(headers.ethernet.destination, mac);
    EXPECT_EQ(headers.ip.destination, 0xc6336407);
  }
}

TEST_F(Network, APathNeedsAUnicastDgidOfTheSgidsIpVersion) {
  rdmapmd_qp* qp = a.make_qp();
  std::array paths{path_to(0xe0000001), path_to(0), path_to(0xc0000202), path_to(0xc0000202),
                   path_to(0xc0000202)};
  paths[2].ah_attr.is_global = 0;
  paths[3].ah_attr.grh.sgid_index = 9;
  paths[4].ah_attr.grh.dgid.raw[0] = 0xff;
  for (const ibv_qp_attr& path : paths) EXPECT_THROW(bring_up(qp, path), std::runtime_error);
  EXPECT_EQ(state_of(qp), IBV_QPS_INIT);
}

TEST_F(Network, QpsOfOneDeviceUseLoopbackEvenAcrossPollGroups) {
  rdmapmd_group* group = a.make_group();
  rdmapmd_qp_init init = a.qp_init();
  init.send_cq = init.recv_cq = a.make_cq(8, group);
  for (const Pair pair :
       {Pair{a.make_qp(), a.make_qp()}, Pair{a.make_qp(), check(a.try_make(init, group))}}) {
    bring_up(pair.a, QpParams{}.attributes(a.gid(), rdmapmd_qp_num(pair.b)));
    bring_up(pair.b, QpParams{}.attributes(a.gid(), rdmapmd_qp_num(pair.a)));
    const Buffer& from = a.make_buffer(1 << 20);
    const Buffer& to = a.make_buffer(1 << 20);
    EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)}),
              IBV_WC_SUCCESS);
    EXPECT_TRUE(to.bytes == from.bytes);
  }
  EXPECT_TRUE(cable().take_captured(Side::a).empty());
}

TEST_F(Network, LinkChangesRaisePortEvents) {
  const auto next_events = [this] {
    Events events;
    until([&] { return !(events = a.events()).empty(); });
    return events;
  };
  ASSERT_EQ(rte_eth_dev_set_link_down(RingPort::id(Side::a)), 0);
  EXPECT_EQ(next_events(), Events{{IBV_EVENT_PORT_ERR}});
  ASSERT_EQ(rte_eth_dev_set_link_up(RingPort::id(Side::a)), 0);
  EXPECT_EQ(next_events(), Events{{IBV_EVENT_PORT_ACTIVE}});
}

TEST_F(Network, TheLastEventAfterUnpolledLinkFlapsGivesTheCurrentState) {
  for (int change = 0; change < 8; ++change) {
    check((change % 2 == 0 ? rte_eth_dev_set_link_down : rte_eth_dev_set_link_up)(RingPort::id(Side::a)));
    if (change != 0) std::this_thread::sleep_for(std::chrono::milliseconds(105));
    rdmapmd_poll_events(a.group, nullptr, 0);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(105));
  EXPECT_EQ(a.events().back(), Event{IBV_EVENT_PORT_ACTIVE});
}

TEST_F(Network, OneAckCoversABurst) {
  const Pair pair = connect();
  for (int i = 0; i < 32; ++i) post(pair.a, kPing, RDMAPMD_MORE);
  EXPECT_EQ(completions(a.cq, 32).size(), 32U);
  EXPECT_EQ(cable().take_captured(Side::b).size(), 1U);
}

TEST_F(Network, TheSendWindowBoundsUnacknowledgedPackets) {
  const Pair pair = connect();
  cable().script(Side::b, {}, hold);
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE,
                .sg_list = {a.make_buffer(1 << 20).all()},
                .remote = b.make_buffer(1 << 20).at(0)});
  settle();
  EXPECT_EQ(cable().take_captured(Side::a).size(), 256U);
  cable().release(Side::b);
  EXPECT_EQ(completion(a.cq).status, IBV_WC_SUCCESS);
}

TEST_F(Network, AStalledTxQueueLetsQpsTimeOut) {
  std::array<Pair, 3> pairs{};
  for (Pair& pair : pairs) pair = connect({.timeout = 8, .retry_cnt = 0});
  const Buffer& from = a.make_buffer(1 << 20);
  for (const Pair& pair : pairs) post(pair.a, {.sg_list = {from.all()}});
  std::vector<ibv_wc_status> statuses;
  repeat_until(
      [&] {
        if (ibv_wc wc{}; rdmapmd_poll_cq(a.cq, &wc, 1) == 1) statuses.push_back(wc.status);
      },
      [&] { return statuses.size() == pairs.size(); });
  EXPECT_EQ(statuses, std::vector(pairs.size(), IBV_WC_RETRY_EXC_ERR));
}

}  // namespace
}  // namespace rdmapmd::test
