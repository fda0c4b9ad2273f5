// What the firmware of an mlx5 function reports, and what it asks for.
#include "cards.h"

namespace rdmapmd::test {
namespace {

using Mlx5Options = model::connectx4::Options;

// Changes a model's capabilities, after any earlier change.
void adjust(Mlx5Options& options, const std::function<void(model::connectx4::Capabilities&)>& more) {
  options.adjust = [earlier = options.adjust, more](auto& all) { earlier(all), more(all); };
}

struct Mlx5Nodes : TwoNodes {
  explicit Mlx5Nodes(std::unique_ptr<CardFabric> made) : TwoNodes(std::move(made)) {}

  CardFabric& cards() { return static_cast<CardFabric&>(*fabric); }
  void expect_traffic(Pair pair) {
    const Buffer &from = a.make_buffer(20'000), &to = b.make_buffer(20'000);
    EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)}),
              IBV_WC_SUCCESS);
    EXPECT_EQ(to.bytes, from.bytes);
  }
};

void expect_refusal(const CardFabric& fabric, int code, std::initializer_list<std::string_view> words) {
  EXPECT_EQ(errno_of(rdmapmd_open(fabric.devargs(Side::a).c_str())), code);
  for (const std::string_view each : words) EXPECT_TRUE(error_has(each)) << rdmapmd_error();
}

TEST(Mlx5Refusals, OfAnInfinibandPortGiveTheCommandThatMakesItEthernet) {
  const auto fabric = kCx6.make_mlx5([](Mlx5Options& options) { options.infiniband = true; });
  expect_refusal(*fabric, ENODEV, {"is InfiniBand", "mstconfig -d 0000:00:00.0 set LINK_TYPE_P1=ETH"});
  EXPECT_TRUE(fabric->slot(Side::a).card.is_shut_down());
}

TEST(Mlx5Refusals, OfAFunctionWithoutRoceGiveTheCommandThatSwitchesItOn) {
  const auto without_roce = [](Mlx5Options& options) { options.roce = false; };
  expect_refusal(*kCx4.make_mlx5(without_roce), ENODEV,
                 {"RoCE is switched off", "set ROCE_CONTROL=ROCE_ENABLE"});
  expect_refusal(*kCx6Vf.make_mlx5(without_roce), ENODEV,
                 {"RoCE is switched off", "devlink port function set"});
}

TEST(Mlx5Refusals, OfAnMtuBeyondThePfsSayHowToRaiseThat) {
  const auto fabric =
      kCx4Vf.make_mlx5([](Mlx5Options& options) { adjust(options, [](auto& all) { all.pf_mtu = 1522; }); });
  expect_refusal(*fabric, EINVAL, {"the port stays at 1500", "ip link set PF-INTERFACE mtu 9000"});
}

TEST(Mlx5Refusals, OfDevargsNameTheKey) {
  expect_refusal(*kCx4.make_mlx5({}, ",port=2"), EINVAL, {"port"});
  expect_refusal(*kCx4.make_mlx5({}, ",groups=100"), EINVAL, {"groups"});
}

TEST(Mlx5Vfs, WithoutAMacAddressDrawOne) {
  Mlx5Nodes nodes(kCx4Vf.make_mlx5([](Mlx5Options& options) { options.mac = {}; }));
  EXPECT_NE(nodes.a.limits().node_guid, nodes.b.limits().node_guid);
  nodes.expect_traffic(nodes.connect());
}

class Mlx5Profiles : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, Mlx5Profiles,
                         testing::Values("real", "random:1", "random:2", "random:3", "random:4", "random:5"));

TEST_P(Mlx5Profiles, RunTrafficOnEachKindOfFunction) {
  for (const CardType& kind : {kCx4, kCx4Vf, kCx6, kCx6Vf}) {
    SCOPED_TRACE(kind.name);
    Mlx5Nodes nodes(
        kind.make_mlx5([](Mlx5Options& options) { options.profile = model::Profile::parse(GetParam()); }));
    nodes.expect_traffic(nodes.connect(nodes.b.make_srq(8)));
  }
}

// The model stalls a command until it has got the pages, and offers pages back as objects go.
TEST(Mlx5Pages, ComeAndGoWithTheObjects) {
  Mlx5Nodes nodes(kCx4.make_mlx5(
      [](Mlx5Options& options) { adjust(options, [](auto& all) { all.pages_per_request = 700; }); }));
  const auto& mappings = nodes.cards().slot(Side::a).mappings;
  const size_t before = mappings.size();
  std::vector<ibv_mw*> windows(2000);
  for (ibv_mw*& window : windows) window = nodes.a.make_mw(IBV_MW_TYPE_1);
  EXPECT_GT(mappings.size(), before);
  for (ibv_mw* window : windows) EXPECT_EQ(nodes.a.destroy(window), 0);
  nodes.expect_traffic(nodes.connect());
  EXPECT_EQ(nodes.a.xstat("firmware_page_refusals"), 0U);
}

TEST(Mlx5Pages, ThatEalCannotSpareFailOnlyTheCallThatNeedsThem) {
  Mlx5Nodes nodes(kCx4.make_mlx5(
      [](Mlx5Options& options) { adjust(options, [](auto& all) { all.pages_per_request = 700; }); }));
  const Pair pair = nodes.connect();
  std::vector<ibv_mw*> windows;
  nodes.fabric->without_memory([&] {
    while (ibv_mw* window = windows.size() < 2000 ? rdmapmd_alloc_mw(nodes.a.pd, IBV_MW_TYPE_1) : nullptr)
      windows.push_back(window);
    EXPECT_EQ(errno_of(nullptr), ENOMEM);
  });
  EXPECT_EQ(nodes.a.xstat("firmware_page_refusals"), 1U);
  for (ibv_mw* window : windows) EXPECT_EQ(rdmapmd_dealloc_mw(window), 0);
  nodes.expect_traffic(pair);
}

// The WQEs take one to five basic blocks, so they wrap at every place in the ring. Every third one follows a
// UMR WQE.
TEST(Mlx5Wqes, OfMixedSizesWrapAroundTheRing) {
  Mlx5Nodes nodes(kCx6.make());
  rdmapmd_qp_init init = nodes.a.qp_init();
  init.cap = {.max_send_wr = 3, .max_send_sge = 1, .max_inline_data = 256};
  const Pair pair = nodes.connect({nodes.a.make_qp(init), nodes.b.make_qp()});
  const Buffer &to = nodes.b.make_buffer(256), &region = nodes.a.make_buffer(8, IBV_ACCESS_MW_BIND);
  ibv_mw* window = nodes.a.make_mw(IBV_MW_TYPE_1);
  for (uint32_t size = 1; size <= 256; ++size) {
    const Buffer from(size);
    if (size % 3 == 0) {
      post(pair.a, {.opcode = IBV_WR_BIND_MW, .bind = {window, size, {region.mr, region.address(0), 8, 0}}});
      ASSERT_EQ(nodes.completion(nodes.a.cq).opcode, IBV_WC_BIND_MW);
    }
    ASSERT_EQ(nodes.run(pair, {.opcode = IBV_WR_RDMA_WRITE,
                               .sg_list = {from.all()},
                               .remote = to.at(0),
                               .flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED}),
              IBV_WC_SUCCESS);
    ASSERT_EQ(to.slice(0, size), from.bytes);
  }
}

}  // namespace
}  // namespace rdmapmd::test
