// The drivers on cards with a real card's capabilities, and with random ones.
#include "cards.h"
#include "support/seeds.h"

namespace rdmapmd::test {
namespace {

// Moves data through the largest WQEs that the device offers, and lets both rings wrap.
void expect_largest_wqes_to_work(TwoNodes& nodes, bool on_srq) {
  Node &a = nodes.a, &b = nodes.b;
  const auto sges = static_cast<uint32_t>(a.limits().max_sge);
  const auto receive_sges = on_srq ? static_cast<uint32_t>(b.limits().max_srq_sge) : sges;
  rdmapmd_srq* srq = on_srq ? b.make_srq(2, receive_sges) : nullptr;
  rdmapmd_qp_init sender = a.qp_init(), receiver = b.qp_init(srq);
  sender.cap = {2, 2, sges, 1, a.info.max_inline_data};
  receiver.cap = {2, 2, 1, sges, 0};
  const Pair pair = nodes.connect({a.make_qp(sender), b.make_qp(receiver)},
                                  {.max_rd_atomic = static_cast<uint8_t>(a.limits().max_qp_rd_atom)});
  const auto split = [](const Buffer& buffer, uint32_t pieces) {
    std::vector<ibv_sge> list;
    for (uint32_t i = 0; i < pieces; ++i) list.push_back(buffer.sge(size_t{8} * i, 8));
    return list;
  };
  for (uint32_t round = 0; round < 24; ++round) {
    const Buffer &from = a.make_buffer(512), &to = b.make_buffer(512);
    const uint32_t pieces = round % 3 == 2 ? 1 : std::min(sges, receive_sges);
    ASSERT_EQ(on_srq ? try_post_recv(srq, round, split(to, receive_sges))
                     : try_post_recv(pair.b, round, split(to, sges)),
              0);
    ASSERT_EQ(
        nodes.run(pair, {.sg_list = split(from, pieces),
                         .flags = IBV_SEND_SIGNALED | (round % 2 == 0 ? 0 : unsigned{IBV_SEND_INLINE})}),
        IBV_WC_SUCCESS);
    ASSERT_EQ(nodes.outcomes(b.cq, 1), Outcomes{{round}});
    ASSERT_EQ(to.slice(0, size_t{8} * pieces), from.slice(0, size_t{8} * pieces));
  }
  const Buffer &near = a.make_buffer(10'000), &far = b.make_buffer(10'000);
  EXPECT_EQ(nodes.run(pair, {.opcode = IBV_WR_RDMA_READ, .sg_list = {near.all()}, .remote = far.at(0)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(near.bytes, far.bytes);
}

void expect_datagrams_to_work(TwoNodes& nodes) {
  rdmapmd_qp* receiver = nodes.b.make_ud_qp();
  const ibv_gid group = nodes.b.multicast_gid();
  check(rdmapmd_attach_mcast(receiver, &group));
  for (const auto& [gid, qpn] : {std::pair{nodes.b.gid(), rdmapmd_qp_num(receiver)}, {group, 0xffffff}}) {
    post_recv(receiver, 1, {nodes.b.make_buffer(40).all()});
    post(nodes.a.make_ud_qp(), {.remote = {qpn, kQkey}, .flags = 0, .ah = nodes.a.make_ah(gid)});
    EXPECT_EQ(nodes.outcomes(nodes.b.cq, 1), Outcomes{{1}});
  }
  check(rdmapmd_detach_mcast(receiver, &group));
}

void expect_to_work(std::unique_ptr<CardFabric> made) {
  const model::Function& card = made->slot(Side::a).card;
  TwoNodes nodes(std::move(made));
  ASSERT_EQ(nodes.a.port().state, IBV_PORT_ACTIVE);
  nodes.reopen([&] { EXPECT_TRUE(card.is_shut_down()); });
  for (const bool on_srq : {false, true}) expect_largest_wqes_to_work(nodes, on_srq);
  expect_datagrams_to_work(nodes);
  for (uint32_t i = 1; i < nodes.a.info.max_groups; ++i) nodes.a.make_cq(8, nodes.a.make_group());
  EXPECT_EQ(nodes.a.xstat("srq_pool_empty"), 0U);
}

using Profiles = testing::TestWithParam<CardType>;
RDMAPMD_FOR_CARDS(Profiles, kPro, kPlain, kMlx4Ib, kLx, kEx);

TEST_P(Profiles, ARealCardsValuesWork) { expect_to_work(GetParam().make({model::Profile::Kind::real})); }

TEST_P(Profiles, RandomValuesWork) {
  for (const uint64_t seed : seeds(6)) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    EXPECT_NO_THROW(expect_to_work(GetParam().make({model::Profile::Kind::random, seed})));
  }
}

}  // namespace

}  // namespace rdmapmd::test
