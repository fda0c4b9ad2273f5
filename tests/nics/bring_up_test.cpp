// Opening a port: its link, its MTU, its rings and its flow control.
#include "nics/nics.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

TEST(Link, OpeningStartsThePortOnceAndWaitsForItsLink) {
  TwoNics two({.link_delay = 200ms});
  EXPECT_EQ(two.a.port().state, IBV_PORT_ACTIVE);
  EXPECT_EQ(two.b.port().state, IBV_PORT_ACTIVE);
  EXPECT_EQ(two.nics().a.starts, 1U);
}

TEST(Link, OpeningGoesOnWithoutALinkAfterTheWait) {
  const NicFabric fabric({.link_delay = 1h}, ",wait=1");
  EXPECT_EQ(Node(fabric.devargs(Side::a)).port().state, IBV_PORT_DOWN);
}

// The link takes longer to come up than ARP's 2 s timeout, and than the QP's retries.
TEST(Link, ArpDoesNotGiveUpBeforeThereIsALink) {
  TwoNics two({.link_delay = 3s}, ",wait=0");
  rdmapmd_qp *sender = two.a.make_qp(), *receiver = two.b.make_qp();
  bring_up(sender, QpParams{.timeout = 10}.attributes(two.b.gid(), rdmapmd_qp_num(receiver)));
  bring_up(receiver, QpParams{}.attributes(two.a.gid(), rdmapmd_qp_num(sender)));
  post_recv(receiver, 1);
  post(sender, {});
  repeat_until([&] { std::this_thread::sleep_for(100us), two.turn(); },
               [&] { return two.a.xstat("tx_frames") != 0 && two.b.xstat("tx_frames") != 0; });
  EXPECT_EQ(two.a.xstat("tx_drop_no_neighbour"), 0U);
}

TEST(Link, PollsLeaveTheQueryToAnotherThread) {
  TwoNics two(kGve);
  StrictPort& port = two.nics().b;
  const auto own_queries = [&] {
    const std::scoped_lock lock(port.mutex);
    return port.link_queries.count(std::this_thread::get_id());
  };
  const size_t before = own_queries();
  for (const bool up : {false, true}) {
    two.fabric->set_link(up);
    Events events;
    two.until([&] { return !(events = two.b.events()).empty(); });
    EXPECT_EQ(events, Events{{up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR}});
  }
  EXPECT_EQ(own_queries(), before);
}

TEST(Link, APortThatAsksForAResetFailsAndGetsItAtClose) {
  TwoNics two(kUntrustedVf);
  two.nics().b.raise(RTE_ETH_EVENT_INTR_RESET);
  EXPECT_EQ(two.b.events().at(0).type, IBV_EVENT_DEVICE_FATAL);
  two.reopen();
  EXPECT_EQ(two.nics().b.resets, 1U);
  EXPECT_TRUE(two.carries_a_write());
}

TEST(Mtu, IsSetOnAPortThatIgnoresItsConfiguration) {
  TwoNics two(kEna);
  EXPECT_EQ(two.a.port().active_mtu, IBV_MTU_4096);
  EXPECT_TRUE(two.carries_a_write());
}

TEST(Mtu, NeedNotBeSettable) { EXPECT_TRUE(TwoNics({.has_mtu_set = false}).carries_a_write()); }

TEST(Mtu, IsAdvertisedAsThePortHasIt) {
  TwoNics two({.needs_mtu_set = true, .kept_mtu = 3000});
  EXPECT_EQ(two.a.port().active_mtu, IBV_MTU_2048);
  EXPECT_TRUE(two.carries_a_write());
}

TEST(Mtu, AnyThatThePortTakesWorks) {
  for (const unsigned mtu :
       {344U, 600U, 1111U, 1112U, 2030U, 2135U, 2136U, 3120U, 4000U, 4183U, 4184U, 9000U}) {
    TwoNics two(kMlx5, "", mtu);
    EXPECT_LE(128U << two.a.port().active_mtu, mtu - 88);
    EXPECT_GT(256U << two.a.port().active_mtu, std::min(mtu - 88, 4096U));
    EXPECT_TRUE(two.carries_a_write(1)) << mtu;
  }
}

TEST(Mtu, DefaultsToThePortsLimitIfThatIsSmall) {
  const NicProfile small{.needs_mtu_set = true, .max_mtu = 1460};
  EXPECT_TRUE(TwoNics(small, "", 0).carries_a_write());
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "mtu=9000 is more than port", refusal_of(small, "", 9000));
}

TEST(Queues, FastFreeOnOneTxQueueOfTheApplicationIsRefused) {
  const NicFabric fabric({.has_queue_fast_free = true});
  const uint16_t port = RingPort::id(Side::a);
  const rte_eth_conf configuration{.rxmode = {.mtu = 9000}};
  ASSERT_EQ(rte_eth_dev_configure(port, 2, 2, &configuration), 0);
  EXPECT_EQ(errno_of(rdmapmd_open((fabric.devargs(Side::a) + ",owner=app").c_str())), EINVAL);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "TX queue 1 of port", rdmapmd_error());
}

// Without hugepages, a mempool leaves a gap at the end of each page.
TEST(Queues, APoolThatAfXdpWouldNotCoverIsRefused) {
  rte_mempool* pool = rte_pktmbuf_pool_create("gaps", 4096, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
  {
    const NicFabric fabric({.driver_name = "net_af_xdp"}, ",pool=gaps", 1500);
    EXPECT_EQ(errno_of(rdmapmd_open(fabric.devargs(Side::a).c_str())), EINVAL);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "leave out pool=", rdmapmd_error());
  }
  rte_mempool_free(pool);
}

TEST(Pause, IsLeftAsItIsOrSetByItsDevarg) {
  EXPECT_EQ(TwoNics(kIxgbe).nics().a.pause, RTE_ETH_FC_RX_PAUSE);
  EXPECT_EQ(TwoNics(kIxgbe, ",pause=link").nics().a.pause, RTE_ETH_FC_FULL);
  EXPECT_EQ(TwoNics(kIxgbe, ",pause=off").nics().a.pause, RTE_ETH_FC_NONE);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "cannot read the flow control of port",
                      refusal_of(kEna, ",pause=link"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "cannot turn on PFC on port", refusal_of(kMlx5, ",pause=pfc"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "give off, link or pfc", refusal_of(kIxgbe, ",pause=1"));
}

TEST(Pause, PfcAndEveryFrameGetThePriority) {
  TwoNics two({.filters_vlans = true, .has_pause = true, .has_pfc = true}, ",pause=pfc,priority=3");
  EXPECT_TRUE(two.carries_a_write());
  EXPECT_EQ(two.nics().a.pause, RTE_ETH_FC_NONE);
  EXPECT_EQ(two.nics().a.pfc_priority, 3);
  EXPECT_EQ(two.nics().a.priorities, std::set<uint16_t>{3});
}

TEST(Pause, APriorityNeedsAVlan) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "give vlan=", refusal_of(kIxgbe, ",priority=3"));
}

}  // namespace
}  // namespace rdmapmd::test
