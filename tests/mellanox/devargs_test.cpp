// The devargs of mlx4 and mthca, and the limits that the devices report.
#include "cards.h"
#include "support/short_run.h"

namespace rdmapmd::test {
namespace {

TEST(CardDevargs, InvalidValuesAreExplainedAndLeaveTheCardShutDown) {
  CardFabric fabric(false);
  for (const auto& [devargs, cause] : {std::pair{"port=2", "the card has 1"},
                                       {"roce=2", "needs a ConnectX-3 Pro"},
                                       {"mtu=9900", "the port carries 9874"},
                                       {"groups=17", "the card has 16"},
                                       {"cqe=48", "give 32 or 64"},
                                       {"qps=1", "256"},
                                       {"link=fddi", "give ib or eth"},
                                       {"link=ib,ip=192.0.2.1/24", "with link=ib there is no ip"},
                                       {"colour=red", "blueflame"}}) {
    EXPECT_EQ(errno_of(rdmapmd_open((model::Rack::address_of(0) + "," + devargs).c_str())), EINVAL);
    EXPECT_TRUE(error_has(cause)) << rdmapmd_error();
    EXPECT_TRUE(fabric.slot(Side::a).card.is_shut_down());
  }
}

TEST(CardDevargs, SelectTheLinkLayerOfAVpiPort) {
  const CardFabric fabric(Infiniband::connectx3);
  for (const auto& [devargs, infiniband] :
       {std::pair{"", true}, {",link=ib", true}, {",link=eth", false}, {",ip=192.0.2.1/24", false}})
    EXPECT_EQ(Node(fabric.devargs(Side::a) + devargs).is_infiniband(), infiniband) << devargs;
}

TEST(CardDevargs, CannotSelectAnUnsupportedLinkLayer) {
  {
    const CardFabric fabric(false);
    EXPECT_EQ(errno_of(rdmapmd_open((model::Rack::address_of(0) + ",link=ib").c_str())), ENODEV);
    EXPECT_TRUE(error_has("port 1 cannot run InfiniBand")) << rdmapmd_error();
  }
  const CardFabric fabric(Infiniband::infinihost_lx);
  EXPECT_EQ(errno_of(rdmapmd_open((fabric.devargs(Side::a) + ",ip=192.0.2.1/24").c_str())), EINVAL);
}

TEST(CardDevargs, AreAllOptional) {
  const CardFabric fabric(false);
  const Node node(model::Rack::address_of(0));
  EXPECT_EQ(wire::Address::of(node.gid()), wire::Address::of(gid_of("fe80::ff:fe00:101")));
  EXPECT_STREQ(node.limits().fw_ver, "2.42.5000");
  ibv_port_attr port{};
  check(rdmapmd_query_port(node.device, 1, &port));
  EXPECT_EQ(port.active_mtu, IBV_MTU_1024);
}

using CardLimits = EachCardType;
RDMAPMD_FOR_CARDS(CardLimits, kPro, kLx);

TEST_P(CardLimits, CanAllBeReached) {
  RDMAPMD_SKIP_IF_SHORT_AND_SANITIZED("it makes every queue that the card can have");
  rdmapmd_qp_init init = a.qp_init();
  const auto max_wr = static_cast<uint32_t>(a.limits().max_qp_wr);
  const auto sges = static_cast<uint32_t>(a.limits().max_sge);
  init.cap = {max_wr, max_wr, sges, sges, a.info.max_inline_data};
  const Pair pair = connect({a.make_qp(init), b.make_qp()});
  for (uint32_t i = 0; i < max_wr; ++i) post_recv(pair.a, i);
  EXPECT_EQ(try_post_recv(pair.a, 0), ENOMEM);

  init.cap = {};
  for (int i = 1; i < a.limits().max_qp; ++i) a.make_ud_qp(init);
  EXPECT_EQ(errno_of(a.try_make(init)), ENOMEM);
  for (int i = 1; i < a.limits().max_cq; ++i) a.make_cq(1);
  for (int i = 0; i < a.limits().max_srq; ++i) a.make_srq(1);
}

}  // namespace

}  // namespace rdmapmd::test
