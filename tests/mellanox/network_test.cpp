// ConnectX on Ethernet: ARP, VLANs, multicast, link events, and interoperation with the software adapter.
#include <random>

#include "cards.h"
#include "support/connecting.h"
#include "support/ring_port.h"

namespace rdmapmd::test {
namespace {

class Network : public EachCardType {};
RDMAPMD_FOR_CARDS(Network, kPro, kCx6);

TEST_P(Network, WrsWaitForASlowArpReply) {
  cable().carries_arp = false;
  const Pair pair = connect();
  const Pair datagrams{a.make_ud_qp(), b.make_ud_qp()};
  EXPECT_EQ(state_of(pair.a), IBV_QPS_RTS);
  post_recv(pair.b, 1);
  post(pair.a, {.flags = 0});
  for (const uint64_t id : {2U, 3U}) {
    post_recv(datagrams.b, id, {b.make_buffer(40).all()});
    ibv_ah* handle = a.make_ah(b.gid());
    post(datagrams.a, {.remote = {rdmapmd_qp_num(datagrams.b), kQkey}, .flags = 0, .ah = handle});
    a.destroy(handle);
  }
  EXPECT_EQ(outcomes(b.cq, 0), Outcomes{});
  EXPECT_TRUE(cable().take_captured(Side::a).empty());

  // The receiver's QP waits for ARP too, and may enter RTR after the sender's. The sender has no ACK timeout,
  // so its packets are held until then.
  cable().script(Side::a, {}, Cable::Verdict::hold);
  cable().carries_arp = true;
  until([this] { return !cable().take_captured(Side::a).empty(); });
  settle();
  cable().release(Side::a);
  Outcomes arrived = outcomes(b.cq, 3);
  EXPECT_EQ(std::erase(arrived, Outcome{1}), 1U);
  EXPECT_EQ(arrived, (Outcomes{{2}, {3}}));
}

TEST_P(Network, WrsToAnAbsentHostCompleteAndDoNotBlockLaterOnes) {
  rdmapmd_qp* connected = a.make_qp();
  bring_up(connected, QpParams{.timeout = 8}.attributes(gid_of("192.0.2.99"), 5));
  const Pair datagrams{a.make_ud_qp(), b.make_ud_qp()};
  post_recv(datagrams.b, 9, {b.make_buffer(40).all()});
  for (const ibv_gid& gid : {gid_of("192.0.2.99"), b.gid()})
    post(datagrams.a, {.remote = {rdmapmd_qp_num(datagrams.b), kQkey}, .flags = 0, .ah = a.make_ah(gid)});
  EXPECT_EQ(run({connected, nullptr}, {}), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{9}});
}

TEST_P(Network, MadsDroppedWhileArpIsPendingAreCounted) {
  constexpr uint32_t kMaxBlockedMads = 1024;
  const rdmapmd_cm_param param{.size = sizeof param, .qp_type = IBV_QPT_RC, .conn = {.qp_num = 5}};
  EXPECT_EQ(a.xstat("tx_drop_no_neighbour"), 0U);
  for (uint32_t i = 0; i < kMaxBlockedMads + 3; ++i)
    connect_to(a.make_cm(), SocketAddress(gid_of("192.0.2.99")), param);
  EXPECT_GE(a.xstat("tx_drop_no_neighbour"), 3U);
}

TEST_P(Network, WrsThatWaitForArpCanBeFlushed) {
  cable().carries_arp = false;
  const std::array qps{connect().a, a.make_ud_qp()};
  post(qps[0], {.id = 1});
  post(qps[1], {.id = 2, .ah = a.make_ah(b.gid())});
  for (rdmapmd_qp* qp : qps) move_to(qp, IBV_QPS_ERR);
  EXPECT_EQ(outcomes(a.cq, 2), (Outcomes{{1, IBV_WC_WR_FLUSH_ERR}, {2, IBV_WC_WR_FLUSH_ERR}}));
}

TEST_P(Network, LinkChangesRaisePortEvents) {
  for (const bool up : {false, true}) {
    card(Side::a).set_link(up);
    settle();
    EXPECT_EQ(a.events(), Events{{up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR}});
  }
}

void expect_largest_frames_to_pass(const model::CardOptions& first, const model::CardOptions& second) {
  TwoNodes nodes(std::make_unique<CardFabric>(first, second, ",qps=256,vlan=4000", 4184));
  EXPECT_EQ(std::pair(nodes.a.port().max_mtu, nodes.a.port().active_mtu),
            std::pair(IBV_MTU_4096, IBV_MTU_4096));
  const Pair pair = nodes.connect({.mtu = IBV_MTU_4096, .gid_index = 1});
  const Buffer &from = nodes.a.make_buffer(4096), &to = nodes.b.make_buffer(4096);
  post_recv(pair.b, 1);
  EXPECT_EQ(
      nodes.run(pair, {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .sg_list = {from.all()}, .remote = to.at(0)}),
      IBV_WC_SUCCESS);
  EXPECT_EQ(to.bytes, from.bytes);
}

// The ConnectX-3 is for Ethernet alone, and so reports no InfiniBand MTU.
TEST(LargestFrames, PassAtTheSmallestMtuThatAllowsThem) {
  expect_largest_frames_to_pass(model::connectx3::Options{{2, 0, 0, 0, 1, 1}},
                                model::connectx3::Options{{2, 0, 0, 0, 1, 2}});
}

TEST(Mlx5Frames, OfTheLargestSizePassAtTheSmallestMtuThatAllowsThem) {
  for (const bool is_vf : {false, true})
    expect_largest_frames_to_pass(connectx(1, is_vf), connectx(2, is_vf));
}

TEST_P(Network, AUdQpSendsTheRoceVersionOfItsPort) {
  ibv_ah* handle = a.make_ah(b.gid());
  settle();
  EXPECT_EQ(run({a.make_ud_qp(), nullptr}, {.remote = {0x123, kQkey}, .ah = handle}), IBV_WC_SUCCESS);
  const std::deque<Frame> sent = cable().take_captured(Side::a);
  ASSERT_EQ(sent.size(), 1U);
  EXPECT_EQ(view<wire::Ethernet>(sent[0].bytes.data()).type, wire::Ethernet::kIpv4);
}

// The ConnectX-3 model's MGID_HASH has only four values, so these groups share AMGM chains.
TEST_P(Network, MulticastAttachAndDetachWorkInAnyOrder) {
  rdmapmd_qp* sender = a.make_ud_qp();
  rdmapmd_qp* member = b.make_ud_qp();
  const Buffer& to = b.make_buffer(40);
  std::vector<std::pair<ibv_gid, ibv_ah*>> groups;
  for (int i = 0; i < 16; ++i) {
    const ibv_gid gid = gid_of("239.0.0." + std::to_string(i));
    groups.emplace_back(gid, a.make_ah(gid));
  }
  std::set<size_t> joined;
  std::minstd_rand random(1);
  post_recv(member, 0, {to.all()});
  for (int step = 0; step < 200; ++step) {
    const size_t which = random() % groups.size();
    const bool leaves = joined.erase(which) != 0;
    if (!leaves) joined.insert(which);
    check((leaves ? rdmapmd_detach_mcast : rdmapmd_attach_mcast)(member, &groups[which].first));
    for (size_t i = 0; i < groups.size(); ++i) {
      ASSERT_EQ(run({sender, nullptr}, {.remote = {0xffffff, kQkey}, .ah = groups[i].second}),
                IBV_WC_SUCCESS);
      ASSERT_EQ(completions(b.cq, 0).size(), joined.count(i)) << "step " << step << ", group " << i;
      if (joined.contains(i)) post_recv(member, 0, {to.all()});
    }
  }
  for (const size_t which : joined) check(rdmapmd_detach_mcast(member, &groups[which].first));
}

// Node a has a card, and node b the software adapter.
class MixedFabric final : public Fabric {
 public:
  explicit MixedFabric(std::string more_devargs,
                       const model::CardOptions& card = model::connectx3::Options{{2, 0, 0, 0, 1, 1}})
      : more_devargs_(std::move(more_devargs)), rack_({card}) {}

  [[nodiscard]] std::string devargs(Side side) const override {
    const std::string adapter = side == Side::a
                                    ? model::Rack::address_of(0)
                                    : fmt::format("roce,port={},descriptors=256", RingPort::id(side));
    return fmt::format("{},{}{}", adapter, address_devargs(side), more_devargs_);
  }
  void pump() override { rack_.step(), cable_.pump(); }
  Cable& cable() override { return cable_; }
  void break_srq(rdmapmd_srq* /*srq*/) override { FAIL(); }

 private:
  std::string more_devargs_;
  model::Rack rack_;
  CardPlug card_{rack_.slots.front()};
  RingPort port_{Side::b};
  Cable cable_{card_, port_};
};

struct Peers {
  const char* name;
  std::unique_ptr<Fabric> (*make)();
};

std::ostream& operator<<(std::ostream& out, const Peers& peers) { return out << peers.name; }

class Interop : public testing::TestWithParam<Peers>, protected TwoNodes {
 protected:
  Interop() : TwoNodes(GetParam().make()) {}
};

using Made = std::unique_ptr<Fabric>;
INSTANTIATE_TEST_SUITE_P(
    , Interop,
    testing::Values(
        Peers{"card_and_software", []() -> Made { return std::make_unique<MixedFabric>(""); }},
        Peers{"card_and_software_on_a_vlan",
              []() -> Made { return std::make_unique<MixedFabric>(",vlan=7"); }},
        Peers{"cx4_and_software", []() -> Made { return std::make_unique<MixedFabric>("", connectx(2)); }},
        Peers{"cx6_vf_and_software_on_a_vlan",
              []() -> Made { return std::make_unique<MixedFabric>(",vlan=7", connectx(1, true)); }},
        Peers{"pros_with_v1_on_a_vlan",
              []() -> Made { return std::make_unique<CardFabric>(true, ",roce=1,vlan=7"); }}),
    testing::PrintToStringParamName());

TEST_P(Interop, ConnectionsAndDatagramsWorkBothWaysOnBothVersionsOfIp) {
  for (uint8_t gid_index = 0; gid_index < 2; ++gid_index)
    for (const auto& [from, to] : {std::pair{&a, &b}, {&b, &a}}) {
      const SocketAddress address(to->gid(gid_index), kCmPort + gid_index);
      rdmapmd_qp* qp = from->make_qp();
      listen_on(to->make_cm(), address);
      connect_to(from->make_cm(), address, cm_param(qp));
      accept(await(*to, RDMA_CM_EVENT_CONNECT_REQUEST).cm, cm_param(to->make_qp()));
      await(*from, RDMA_CM_EVENT_ESTABLISHED);
      await(*to, RDMA_CM_EVENT_ESTABLISHED);
      const Buffer& near = from->make_buffer(20'000);
      const Buffer& far = to->make_buffer(20'000);
      post(qp, {.id = 1, .opcode = IBV_WR_RDMA_READ, .sg_list = {near.all()}, .remote = far.at(0)});
      EXPECT_EQ(outcomes(from->cq, 1), Outcomes{{1}});
      EXPECT_EQ(near.bytes, far.bytes);

      rdmapmd_qp* receiver = to->make_ud_qp();
      post_recv(receiver, 2, {far.all()});
      post(from->make_ud_qp(), {.sg_list = {near.sge(500, 99)},
                                .remote = {rdmapmd_qp_num(receiver), kQkey},
                                .flags = 0,
                                .ah = from->make_ah(to->gid(gid_index), gid_index)});
      EXPECT_EQ(outcomes(to->cq, 1), Outcomes{{2}});
      EXPECT_EQ(far.slice(40, 99), near.slice(500, 99));
    }
}

}  // namespace

}  // namespace rdmapmd::test
