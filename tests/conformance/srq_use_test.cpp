// SRQs: creation, posting, and how QPs consume their WQEs.
#include <rte_errno.h>

#include "srq.h"

namespace rdmapmd::test {
namespace {

class Srq : public WithSrq {};
RDMAPMD_FOR_EVERY_DRIVER(Srq);

TEST_P(Srq, RefusesSizesBeyondTheDevicesLimits) {
  const auto max_wr = static_cast<uint32_t>(b.limits().max_srq_wr);
  const auto max_sge = static_cast<uint32_t>(b.limits().max_srq_sge);
  for (auto init : {b.srq_init(0), b.srq_init(max_wr + 1), b.srq_init(1, max_sge + 1)})
    EXPECT_EQ(errno_of(b.try_make(init)), EINVAL);
  for (auto init : {b.srq_init(max_wr), b.srq_init(1, max_sge)}) EXPECT_EQ(errno_of(b.try_make(init)), 0);
}

TEST_P(Srq, NeedsAPdAndASupportedType) {
  rdmapmd_srq_init init = b.srq_init(1);
  init.type = IBV_SRQT_XRC;
  EXPECT_EQ(errno_of(b.try_make(init)), has(IBV_DEVICE_XRC) ? EINVAL : EOPNOTSUPP);
  init.type = IBV_SRQT_TM;
  EXPECT_EQ(errno_of(b.try_make(init)), EOPNOTSUPP);
  init.type = IBV_SRQT_BASIC;
  init.pd = nullptr;
  EXPECT_EQ(errno_of(b.try_make(init)), EINVAL);
}

TEST_P(Srq, HoldsExactlyTheMaxWrThatItReportsAndStartsUnarmed) {
  for (const uint32_t requested : {1U, 5U, 64U, 1000U}) {
    rdmapmd_srq_init init = b.srq_init(requested, 3);
    init.attr.srq_limit = 1;
    srq = check(b.try_make(init));
    EXPECT_GE(init.attr.max_wr, requested);
    EXPECT_GE(init.attr.max_sge, 3U);
    const ibv_srq_attr found = attributes_of(srq);
    EXPECT_EQ(std::tuple(found.max_wr, found.max_sge, found.srq_limit),
              std::tuple(init.attr.max_wr, init.attr.max_sge, 0));
    EXPECT_EQ(top_up(), init.attr.max_wr);
    EXPECT_EQ(rte_errno, ENOMEM);
  }
}

TEST_P(Srq, ReplacesAQpsReceiveQueue) {
  rdmapmd_qp_init init = b.qp_init(srq);
  init.cap.max_recv_wr = init.cap.max_recv_sge = UINT32_MAX;
  const Pair pair = connect({a.make_qp(), check(b.try_make(init))});
  for (const ibv_qp_cap& cap : {init.cap, attributes_of(pair.b).cap})
    EXPECT_EQ(std::tuple(cap.max_recv_wr, cap.max_recv_sge), std::tuple(0, 0));
  EXPECT_EQ(try_post_recv(pair.b, 1), EINVAL);
}

TEST_P(Srq, CannotBeDestroyedBeforeItsQpsNorItsPdBeforeIt) {
  rdmapmd_srq_init init = b.srq_init(1);
  init.pd = b.make_pd();
  srq = check(b.try_make(init));
  const Pair pair = connect(srq);
  post_recv(srq, 1);
  EXPECT_EQ(b.destroy(srq), -EBUSY);
  EXPECT_EQ(b.destroy(init.pd), -EBUSY);
  EXPECT_EQ(run(pair, {}), IBV_WC_SUCCESS);
  for (const void* handle : std::initializer_list<void*>{pair.b, srq, init.pd})
    EXPECT_EQ(b.destroy(handle), 0);
}

TEST_P(Srq, PostsAListUpToTheFirstWrThatDoesNotFit) {
  std::vector<ibv_recv_wr> list;
  Outcomes posted;
  for (uint64_t id = 0; id <= capacity; ++id) list.push_back({.wr_id = id});
  EXPECT_EQ(rdmapmd_post_srq_recv(srq, list.data(), static_cast<uint16_t>(list.size())), capacity);
  EXPECT_EQ(rte_errno, ENOMEM);
  EXPECT_EQ(rdmapmd_post_srq_recv(srq, list.data(), 1), 0);

  const Pair pair = connect(srq);
  for (uint64_t id = 0; id < capacity; ++id) {
    post(pair.a, {});
    posted.push_back({id});
  }
  EXPECT_EQ(outcomes(b.cq, capacity), posted);
}

TEST_P(Srq, PostsAListUpToTheFirstWrWithTooManySges) {
  std::vector<ibv_sge> sges(attributes_of(srq).max_sge + 1);
  const std::array<ibv_recv_wr, 3> list{
      {{}, {.sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())}, {}}};
  EXPECT_EQ(rdmapmd_post_srq_recv(srq, list.data(), list.size()), 1);
  EXPECT_EQ(rte_errno, EINVAL);
  EXPECT_EQ(top_up(), capacity - 1);
}

TEST_P(Srq, TakesWrsWithFewerSgesThanMaxSgeOrNone) {
  srq = b.make_srq(4, 3);
  const Pair pair = connect(srq);
  post_recv(srq, 1);
  post_recv(srq, 2);
  post_recv(srq, 3, {to.sge(kSlot, 96), to.sge(0, 4000)});
  post(pair.a, {});
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .sg_list = {from.all()}, .remote = to.at(2 * kSlot)});
  post(pair.a, {.sg_list = {from.all()}});
  EXPECT_EQ(outcomes(b.cq, 3), (Outcomes{{1}, {2}, {3}}));
  EXPECT_EQ(slot(1, 96), from.slice(0, 96));
  EXPECT_EQ(slot(0, 4000), from.slice(96, 4000));
}

TEST_P(Srq, NeverScattersToTheSgesOfAnEarlierWr) {
  srq = b.make_srq(4, 3);
  const Pair pair = connect(srq);
  for (uint32_t i = 0; i <= 2 * attributes_of(srq).max_wr; ++i) {  // every WQE is used
    post_recv(srq, 1, {to.sge(0, 8), to.sge(kSlot, 64), to.sge(2 * kSlot, 64)});
    deliver(pair, 1);
    ASSERT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
  }
  const Bytes earlier = slot(1);
  post_recv(srq, 2, {to.sge(0, 8)});
  EXPECT_TRUE(is_refused(pair, {.sg_list = {from.sge(0, 16)}}, IBV_WC_REM_INV_REQ_ERR));
  EXPECT_EQ(outcomes(b.cq, 1), (Outcomes{{2, IBV_WC_LOC_LEN_ERR}}));
  EXPECT_EQ(slot(1), earlier);
}

TEST_P(Srq, ChecksLkeysAgainstItsOwnPd) {
  rdmapmd_srq_init init = b.srq_init(2);
  init.pd = b.make_pd();
  srq = check(b.try_make(init));
  const Pair pair = connect(srq);
  post_recv(srq, 1, {b.make_buffer(8, kAllAccess, init.pd).all()});
  post_recv(srq, 2, {to.all()});
  for (int i = 0; i < 2; ++i) post(pair.a, {.sg_list = {from.sge(0, 8)}});
  EXPECT_EQ(outcomes(b.cq, 2), (Outcomes{{1}, {2, IBV_WC_LOC_PROT_ERR}}));
}

TEST_P(Srq, CompletesOutOfOrderAndReusesWqesAroundAStalledOne) {
  const Pair slow = connect(srq);
  const Pair quick = connect(srq);
  fill({1, 2, 3});
  const uint32_t others = top_up();
  stall(slow);
  deliver(quick, 2);
  const std::vector<ibv_wc> early = completions(b.cq, 2);
  fill({4, 5});
  cable().release(Side::a);
  const ibv_wc late = completion(b.cq);
  EXPECT_EQ(completion(a.cq).qp_num, rdmapmd_qp_num(slow.a));

  const auto origin = [](const ibv_wc& wc) { return std::tuple(wc.wr_id, wc.qp_num, wc.byte_len); };
  ASSERT_EQ(early.size(), 2U);
  EXPECT_EQ(origin(early[0]), std::tuple(2, rdmapmd_qp_num(quick.b), 8));
  EXPECT_EQ(origin(early[1]), std::tuple(3, rdmapmd_qp_num(quick.b), 8));
  EXPECT_EQ(origin(late), std::tuple(1, rdmapmd_qp_num(slow.b), kSlot));
  EXPECT_EQ(slot(1), from.bytes);
  EXPECT_EQ(slot(2, 8), from.slice(0, 8));
  deliver(quick, others + 2);
  EXPECT_EQ(outcomes(b.cq, others + 2).back(), Outcome{5});
}

TEST_P(Srq, IsNotStarvedByAStalledSender) {
  RDMAPMD_NEEDS(!a.is_iwarp(), "SRQ that can reuse WQEs behind a stalled one");
  const Pair quick = connect(srq);
  top_up();
  stall(connect(srq));
  for (uint32_t i = 0; i < 5 * capacity; ++i) {
    deliver(quick, 1);
    ASSERT_EQ(completion(b.cq).status, IBV_WC_SUCCESS);
    ASSERT_EQ(top_up(), 1U);
  }
}

TEST_P(Srq, GivesAWriteWithImmediateItsWqeAtItsLastPacket) {
  const Pair writer = connect(srq);
  const Pair sender = connect(srq);
  fill({1, 2});
  stall(writer, {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .remote = to.at(0)});
  deliver(sender, 1);
  cable().release(Side::a);
  EXPECT_EQ(outcomes(b.cq, 2), (Outcomes{{1}, {2}}));
}

TEST_P(Srq, CompletesOnTheCqOfTheQpThatConsumedTheWqe) {
  rdmapmd_qp_init init = b.qp_init(srq);
  init.recv_cq = b.make_cq(8);
  const Pair separate = connect({a.make_qp(), b.make_qp(init)});
  fill({1, 2});
  deliver(separate, 1);
  deliver(connect(srq), 1);
  EXPECT_EQ(outcomes(init.recv_cq, 1), Outcomes{{1}});
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{2}});
}

TEST_P(Srq, ThatRunsEmptyLosesAndDuplicatesNothingAndKeepsEachQpsOrder) {
  RDMAPMD_NEEDS_RNR();
  constexpr uint32_t kQps = 12;
  constexpr uint32_t kMessages = 20;
  std::map<uint32_t, uint32_t> next;
  for (uint32_t i = 0; i < kQps; ++i) {
    const Pair pair = connect(srq);
    next[rdmapmd_qp_num(pair.b)] = 0;
    for (uint32_t n = 0; n < kMessages; ++n)
      post(pair.a, {.opcode = n % 3 == 0 ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM,
                    .sg_list = {from.sge(0, size_t{n} * 200)},
                    .remote = to.at(kSlot),
                    .imm_data = n});
  }
  for (size_t received = 0; received < size_t{kQps} * kMessages;) {
    top_up();
    for (const ibv_wc& wc : completions(b.cq, 1)) {
      ASSERT_EQ(wc.imm_data, next.at(wc.qp_num)++);
      ASSERT_EQ(wc.byte_len, wc.imm_data * 200);
      ++received;
    }
  }
  EXPECT_EQ(outcomes(a.cq, size_t{kQps} * kMessages), Outcomes(size_t{kQps} * kMessages, {0}));
  top_up();
  EXPECT_EQ(outcomes(b.cq, 0), Outcomes{});
}

}  // namespace
}  // namespace rdmapmd::test
