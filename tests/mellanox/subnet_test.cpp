// What only an InfiniBand port has: a subnet manager (SM), LIDs, partitions and path records.
#include "cards.h"
#include "cm/messages.h"
#include "support/connecting.h"

namespace rdmapmd::test {
namespace {

using model::Block;
using Manager = model::SubnetManager;

constexpr model::Field kLid{16, 2}, kSmLid{18, 2}, kState{32, 1}, kLmc{34, 1};

class Subnets : public EachCardType {
 protected:
  // The SM sets an attribute. Returns the asynchronous events that this causes.
  Events set(Side side, uint32_t attribute, const Block& data) {
    cards().manager(side).get_or_set(attribute, data);
    settle();
    return (side == Side::a ? a : b).events();
  }
  Events set_port(Side side, model::Field field, uint64_t value) {
    return set(side, Manager::kPortInfo,
               cards().manager(side).get_or_set(Manager::kPortInfo).set(kState, 0).set(field, value));
  }
  // Puts the P_Key at index 5, and keeps the default one at index 0.
  Events join_partition(Side side, uint16_t pkey) {
    return set(side, Manager::kPkeyTable, Block(64).set({0, 2}, 0xffff).set({10, 2}, pkey));
  }

  // The SM sends a MAD to b's port. Returns the responses.
  std::deque<Block> responses_to(const Block& mad, uint16_t to = 0xffff) {
    manager.send(mad, to);
    settle();
    return std::exchange(manager.received, {});
  }

  rdmapmd_qp* make_datagram_qp_in(Node& node, uint16_t pkey_index) {
    rdmapmd_qp* qp = node.make_qp(node.qp_init(nullptr, IBV_QPT_UD));
    bring_up(qp, {.qkey = kQkey, .pkey_index = pkey_index, .port_num = 1}, IBV_QPS_RTS, IBV_QPT_UD);
    return qp;
  }

  // Sends one datagram from a to b. Returns b's completions.
  std::vector<ibv_wc> send_datagram(rdmapmd_qp* from, rdmapmd_qp* to, const ibv_ah_attr& address) {
    post_recv(to, 1, {b.make_buffer(64).all()});
    EXPECT_EQ(run({from, nullptr}, {.remote = {rdmapmd_qp_num(to), kQkey}, .ah = a.make_ah(address)}),
              IBV_WC_SUCCESS);
    return completions(b.cq, 0);
  }

  Manager& manager = cards().manager(Side::b);
  const uint16_t lid = b.port().lid;
};
RDMAPMD_FOR_CARDS(Subnets, kMlx4Ib, kLx, kEx);

TEST_P(Subnets, APortNeedsTheSmAgainAfterLinkDown) {
  card(Side::b).set_link(false);
  settle();
  EXPECT_EQ(b.events(), Events{{IBV_EVENT_PORT_ERR}});
  EXPECT_EQ(b.port().state, IBV_PORT_DOWN);
  card(Side::b).set_link(true);
  settle();
  EXPECT_EQ(b.port().state, IBV_PORT_INIT);
  manager.activate();
  settle();
  EXPECT_EQ(b.events(), Events{{IBV_EVENT_PORT_ACTIVE}});
  EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

TEST_P(Subnets, EachPortChangeRaisesOneEvent) {
  EXPECT_EQ(set_port(Side::b, kLid, lid), Events{});
  EXPECT_EQ(set_port(Side::b, kLid, 77), Events{{IBV_EVENT_LID_CHANGE}});
  EXPECT_EQ(set_port(Side::b, kSmLid, 78), Events{{IBV_EVENT_SM_CHANGE}});
  EXPECT_EQ(set_port(Side::b, {14, 2}, 79), Events{{IBV_EVENT_GID_CHANGE}});
  EXPECT_EQ(set_port(Side::b, {51, 1, 7}, 1), Events{{IBV_EVENT_CLIENT_REREGISTER}});
  EXPECT_EQ(join_partition(Side::b, 0x8123), Events{{IBV_EVENT_PKEY_CHANGE}});
  __be16 pkey = 0;
  check(rdmapmd_query_pkey(b.device, 1, 5, &pkey));
  EXPECT_EQ(std::tuple(b.port().lid, b.port().sm_lid, b.gid().raw[7], be16toh(pkey)),
            std::tuple(77, 78, 79, 0x8123));
  EXPECT_EQ(rdmapmd_query_pkey(b.device, 1, b.port().pkey_tbl_len, &pkey), -EINVAL);
}

TEST_P(Subnets, AUdCompletionReportsSlidSlAndPkeyIndex) {
  for (const Side side : {Side::a, Side::b})
    set_port(side, kLid, side == Side::a ? 8 : 16), set_port(side, kLmc, 2), join_partition(side, 0x8123);
  const auto found = send_datagram(make_datagram_qp_in(a, 5), make_datagram_qp_in(b, 5),
                                   {.dlid = 17, .sl = 9, .src_path_bits = 3, .port_num = 1});
  ASSERT_EQ(found.size(), 1U);
  const ibv_wc& wc = found[0];
  EXPECT_EQ(std::tuple(wc.slid, wc.sl, wc.dlid_path_bits, wc.pkey_index, wc.wc_flags, wc.byte_len),
            std::tuple(11, 9, 1, 5, 0U, 40U));
}

TEST_P(Subnets, APkeyViolationIsDroppedAndSendsATrap) {
  const ibv_ah_attr address{.dlid = lid, .port_num = 1};
  join_partition(Side::a, 0x0123);
  rdmapmd_qp* limited = make_datagram_qp_in(a, 5);
  EXPECT_EQ(send_datagram(limited, b.make_ud_qp(), address).size(), 0U);
  EXPECT_EQ(b.port().bad_pkey_cntr, 1U);
  ASSERT_EQ(manager.received.size(), 1U);
  EXPECT_EQ((manager.received[0][{68, 2}]), 257U);  // the trap's number
  join_partition(Side::b, 0x8123);
  EXPECT_EQ(send_datagram(limited, b.make_ud_qp(), address).size(), 0U);
  EXPECT_EQ(send_datagram(limited, make_datagram_qp_in(b, 5), address).size(), 1U);
}

TEST_P(Subnets, ThePortAnswersLidRoutedSmpsAndPmaQueries) {
  const auto by_lid = responses_to(manager.request(Manager::kPortInfo).set({1, 1}, 1).set({6, 2}, 0), lid);
  ASSERT_EQ(by_lid.size(), 1U);
  EXPECT_EQ((by_lid[0][{64 + kLid.offset, 2}]), lid);
  const auto counters = responses_to(
      manager.request(0x12).set({1, 1}, 4).set({6, 2}, 0).set({65, 1}, by_lid[0][{64 + 28, 1}]), lid);
  ASSERT_EQ(counters.size(), 1U);
  EXPECT_EQ((counters[0][{64 + 36, 4}]), b.xstat("rx_frames"));
}

TEST_P(Subnets, SmpsThatAreNotForTheSmaGetNoResponse) {
  set_port(Side::b, {0, 8}, 0x5ec2e7);
  const Block get = manager.request(Manager::kPortInfo);
  const auto changed = [&](model::Field field, uint64_t value) { return Block(get).set(field, value); };
  // In order: a route with more hops, one that is too long, a returning SMP, a DrDLID that is not permissive,
  // a response, SMInfo, and a Set without the M_Key.
  for (const Block& mad :
       {changed({7, 1}, 2), changed({6, 2}, 0xffff), changed({4, 2}, 0x8000), changed({34, 2}, 9),
        changed({3, 1}, 0x81), changed({16, 2}, 0x20), manager.request(Manager::kPortInfo, Block(64))})
    EXPECT_EQ(responses_to(mad).size(), 0U);
  EXPECT_EQ(responses_to(get).size(), 1U);
  EXPECT_EQ(b.port().lid, lid);
}

TEST_P(Subnets, AMadWithImmediateDataIsDropped) {
  rdmapmd_qp* sender = a.make_qp(a.qp_init(nullptr, IBV_QPT_UD));
  bring_up(sender, {.qkey = cm::kGsiQkey, .port_num = 1}, IBV_QPS_RTS, IBV_QPT_UD);
  Buffer& mad = a.make_buffer(sizeof(cm::Mad));
  view<cm::Mad>(mad.bytes.data()) = cm::Mad::of(cm::Req{.ids = {7, 0}}, 1);
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND_WITH_IMM, IBV_WR_SEND}) {
    run({sender, nullptr}, {.opcode = opcode,
                            .sg_list = {mad.all()},
                            .remote = {1, cm::kGsiQkey},
                            .imm_data = UINT32_MAX,
                            .ah = a.make_ah(b.gid())});
    EXPECT_EQ(cable().take_captured(Side::b).size(), opcode == IBV_WR_SEND ? 1U : 0U);  // a REJ
  }
}

TEST_P(Subnets, AnInvalidAhAttrIsExplained) {
  for (const auto& [address, cause] :
       {std::pair{ibv_ah_attr{.is_global = 1}, "set ah_attr.dlid"},
        {{.dlid = 2, .sl = 16}, "less than 16"},
        {{.dlid = 0xc001}, "needs a GRH"},
        {{.grh = {.sgid_index = 1}, .dlid = 2, .is_global = 1}, "GID index"}}) {
    ibv_ah_attr given = address;
    given.port_num = 1;
    EXPECT_EQ(errno_of(rdmapmd_create_ah(a.pd, &given)), EINVAL);
    EXPECT_TRUE(error_has(cause)) << rdmapmd_error();
  }
}

TEST_P(Subnets, AConnectionUsesItsPathRecord) {
  for (const Side side : {Side::a, Side::b}) join_partition(side, 0x8123);
  set(Side::b, Manager::kSlToVlTable, Block(64).set({3, 1, 4}, 2));
  const SocketAddress address(b.gid());
  const Pair pair{a.make_qp(), b.make_qp()};
  const rdmapmd_cm_param param = cm_param(pair.a);
  listen_on(b.make_cm(), address);
  rdmapmd_cm* client = a.make_cm();
  check(rdmapmd_cm_resolve(client, address));
  EXPECT_EQ(rdmapmd_cm_connect(client, &param), -EHOSTUNREACH);

  ibv_path_record path = path_to(b.gid());
  path.pkey = htobe16(0x8124);
  EXPECT_EQ(rdmapmd_cm_set_path(client, &path), -ENETUNREACH);
  std::tie(path.pkey, path.qosclass_sl, path.mtu, path.rate) =
      std::tuple(htobe16(0x8123), htobe16(6), IBV_MTU_512, IBV_RATE_5_GBPS);
  check(rdmapmd_cm_set_path(client, &path));
  check(rdmapmd_cm_connect(client, &param));
  accept(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, cm_param(pair.b));
  await(a, RDMA_CM_EVENT_ESTABLISHED);
  for (const auto& [qp, peer] : {std::pair{pair.a, lid}, {pair.b, a.port().lid}}) {
    const ibv_qp_attr found = attributes_of(qp);
    EXPECT_EQ(std::tuple(found.ah_attr.dlid, found.ah_attr.sl, found.ah_attr.static_rate,
                         found.ah_attr.is_global, found.path_mtu, found.pkey_index),
              std::tuple(peer, 6, IBV_RATE_5_GBPS, 0, IBV_MTU_512, 5));
  }
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  std::deque<Frame> sent = cable().take_captured(Side::b);
  for (Frame& frame : sent) EXPECT_EQ(frame.bth().pkey, 0x8123);
  EXPECT_EQ(sent.at(0).bytes.at(sizeof(wire::Ethernet)) >> 4, 2);  // the VL of the REP
}

}  // namespace

}  // namespace rdmapmd::test
