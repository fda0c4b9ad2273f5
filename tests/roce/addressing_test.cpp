// RoCE v2 over IPv6, and VLANs.
#include <fmt/core.h>

#include "roce/roce.h"
#include "support/connecting.h"

namespace rdmapmd::test {
namespace {

constexpr uint8_t kV6 = 1;  // the GID index of the IPv6 address

class Ipv6 : public RoceTest {};

TEST_F(Ipv6, CarriesLongMessagesWithACorrectIcrc) {
  const Pair pair = connect({.mtu = IBV_MTU_4096, .gid_index = kV6});
  cable().take_captured_other(Side::a);
  const Buffer& from = a.make_buffer(10'001);
  const Buffer& to = b.make_buffer(10'001);
  post_recv(pair.b, 1, {to.all()});
  ASSERT_EQ(run(pair, {.sg_list = {from.all()}}), IBV_WC_SUCCESS);
  EXPECT_EQ(to.bytes, from.bytes);
  const std::deque<Frame> frames = cable().take_captured_other(Side::a);
  ASSERT_EQ(frames.size(), 3U);
  for (const Frame& frame : frames) {
    const std::span bytes(frame.bytes);
    EXPECT_EQ(__builtin_bswap32(view<Be32>(bytes.last(4).data())),
              reference_icrc(bytes.first(bytes.size() - 4)));
  }
}

TEST_F(Ipv6, SolicitsItsGatewayToReachAnotherSubnet) {
  bring_up(a.make_qp(), QpParams{.gid_index = kV6}.attributes(gid_of("2001:db8:1::7"), 5));
  settle();
  const Frame solicitation = cable().take_captured_other(Side::a).at(0);
  EXPECT_EQ(view<wire::Ethernet>(solicitation.bytes.data()).destination,
            (wire::Mac{0x33, 0x33, 0xff, 0, 0, 1}));
  EXPECT_EQ(view<wire::Address>(&solicitation.bytes.at(62)), wire::Address::of(gid_of("fe80::1")));
  EXPECT_TRUE(cable().take_captured_other(Side::b).empty());
}

TEST_F(Ipv6, GivesAMulticastDatagramItsIpv6HeaderAsTheGrh) {
  const ibv_gid group = gid_of("ff0e::99");
  rdmapmd_qp* member = b.make_ud_qp();
  const Buffer& into = b.make_buffer(sizeof(ibv_grh));
  check(rdmapmd_attach_mcast(member, &group));
  post_recv(member, 1, {into.all()});
  post(a.make_ud_qp(), {.remote = {0xffffff, kQkey}, .ah = a.make_ah(group, kV6)});
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
  EXPECT_EQ(view<wire::Ipv6>(into.bytes.data()).source, wire::Address::of(a.gid(kV6)));
  EXPECT_EQ(view<wire::Ipv6>(into.bytes.data()).destination, wire::Address::of(group));
  check(rdmapmd_detach_mcast(member, &group));
}

TEST_F(Ipv6, CarriesCmConnections) {
  const Pair pair{a.make_qp(), b.make_qp()};
  listen_on(b.make_cm(), SocketAddress(gid_of("::")));
  connect_to(a.make_cm(), SocketAddress(b.gid(kV6)), cm_param(pair.a));
  accept(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, cm_param(pair.b));
  await(a, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  EXPECT_TRUE(cable().take_captured(Side::a).empty());
}

TEST(Vlan, TagsEveryFrameAndKeepsOtherVlansOut) {
  for (const int peer_vlan : {100, 101}) {
    RingCable cable;
    Node a(fmt::format("roce,port={},ip=192.0.2.1/24,vlan=100", RingPort::id(Side::a)));
    Node b(fmt::format("roce,port={},ip=192.0.2.2/24,vlan={}", RingPort::id(Side::b), peer_vlan));
    const Pair pair{a.make_qp(), b.make_qp()};
    bring_up(pair.a, QpParams{}.attributes(b.gid(), rdmapmd_qp_num(pair.b)));
    bring_up(pair.b, QpParams{}.attributes(a.gid(), rdmapmd_qp_num(pair.a)));
    post(pair.a, {.opcode = IBV_WR_RDMA_WRITE});
    ibv_wc wc{.status = IBV_WC_GENERAL_ERR};
    for (int turns = 0; turns < 32 && rdmapmd_poll_cq(a.cq, &wc, 1) == 0; ++turns) {
      cable.pump();
      b.progress();
    }
    EXPECT_EQ(wc.status == IBV_WC_SUCCESS, peer_vlan == 100);
    EXPECT_EQ(b.xstat("rx_drop_misaddressed") == 0, peer_vlan == 100);
    EXPECT_TRUE(cable.take_captured(Side::a).empty());
    for (const Frame& frame : cable.take_captured_other(Side::a))
      EXPECT_EQ(view<Be32>(&frame.bytes.at(12)), 0x8100'0000 + 100);
  }
}

}  // namespace
}  // namespace rdmapmd::test
