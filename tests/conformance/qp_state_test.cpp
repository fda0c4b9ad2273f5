// The QP state machine, and the errors that drive it.
#include "conformance.h"

namespace rdmapmd::test {
namespace {

class QpStates : public Conformance {
 protected:
  int modify(ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    return rdmapmd_modify_qp(qp, &attributes, mask);
  }

  rdmapmd_qp* qp = a.make_qp();
  ibv_qp_attr attributes = QpParams{.timeout = 20}.attributes(b.gid(), 0x1234);
};
RDMAPMD_FOR_EVERY_DRIVER(QpStates);

TEST_P(QpStates, AQueryReturnsWhatWasSet) {
  RDMAPMD_NEEDS_IB_TRANSPORT("RTR and RTS transitions");
  EXPECT_EQ(state_of(qp), IBV_QPS_RESET);
  bring_up(qp, attributes);
  const ibv_qp_attr found = attributes_of(qp);
  EXPECT_EQ(found.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(found.path_mtu, attributes.path_mtu);
  EXPECT_EQ(found.dest_qp_num, attributes.dest_qp_num);
  EXPECT_EQ(found.sq_psn, attributes.sq_psn);
  EXPECT_EQ(found.timeout, attributes.timeout);
  EXPECT_GE(found.cap.max_send_wr, a.qp_init().cap.max_send_wr);
}

TEST_P(QpStates, NoTransitionCanBeSkippedOrReversed) {
  RDMAPMD_NEEDS_IB_TRANSPORT("RTR and RTS transitions");
  EXPECT_EQ(modify(IBV_QPS_RTR, mask_for(IBV_QPS_RTR)), -EINVAL);
  EXPECT_STREQ(rdmapmd_error(), "a QP cannot go from RESET to RTR");
  bring_up(qp, attributes, IBV_QPS_INIT);
  EXPECT_EQ(modify(IBV_QPS_RTS, mask_for(IBV_QPS_RTS)), -EINVAL);
  bring_up(qp, attributes);
  EXPECT_EQ(modify(IBV_QPS_INIT, mask_for(IBV_QPS_INIT)), -EINVAL);
  move_to(qp, IBV_QPS_ERR);
  EXPECT_EQ(modify(IBV_QPS_RTS, IBV_QP_STATE), -EINVAL);
  EXPECT_EQ(state_of(qp), IBV_QPS_ERR);
}

TEST_P(QpStates, EachTransitionNeedsItsRequiredAttributesAndRefusesInvalidOnes) {
  RDMAPMD_NEEDS_IB_TRANSPORT("RTR and RTS transitions");
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    const ibv_qp_state before = state_of(qp);
    const int mask = mask_for(next);
    for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1) {
      if ((mask & bit) == 0) continue;
      EXPECT_EQ(modify(next, mask & ~bit), -EINVAL) << bit;
    }
    EXPECT_EQ(modify(next, mask | IBV_QP_QKEY), -EINVAL);
    EXPECT_EQ(state_of(qp), before);
    ASSERT_EQ(modify(next, mask), 0);
  }
}

TEST_P(QpStates, AValueOutOfRangeChangesNothing) {
  RDMAPMD_NEEDS_IB_TRANSPORT("RTR and RTS transitions");
  bring_up(qp, attributes, IBV_QPS_RTR);
  attributes.retry_cnt = 8;
  EXPECT_EQ(modify(IBV_QPS_RTS, mask_for(IBV_QPS_RTS)), -EINVAL);
  EXPECT_STREQ(rdmapmd_error(), "IBV_QP_RETRY_CNT is 8: give 0 to 7");
  EXPECT_EQ(state_of(qp), IBV_QPS_RTR);
  EXPECT_EQ(attributes_of(qp).timeout, 0);
}

TEST_P(QpStates, ReceivesNeedInitAndSendsNeedRts) {
  EXPECT_EQ(try_post_recv(qp, 1), EINVAL);
  bring_up(qp, attributes, IBV_QPS_INIT);
  EXPECT_EQ(try_post_recv(qp, 1), 0);
  if (!a.is_iwarp()) bring_up(qp, attributes, IBV_QPS_RTR);
  EXPECT_EQ(try_post(qp, {}), EINVAL);
}

TEST_P(QpStates, TheFirstPacketInRtrRaisesCommEstOnce) {
  RDMAPMD_NEEDS_IB_TRANSPORT("RTR and RTS transitions");
  rdmapmd_qp* passive = b.make_qp();
  bring_up(passive, QpParams{}.attributes(a.gid(), rdmapmd_qp_num(qp)), IBV_QPS_RTR);
  bring_up(qp, QpParams{}.attributes(b.gid(), rdmapmd_qp_num(passive)));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(run({qp, passive}, {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  EXPECT_EQ(b.events(), (Events{{IBV_EVENT_COMM_EST, passive}}));
}

TEST_P(QpStates, ErrFlushesPostedAndLaterWrsInOrder) {
  rdmapmd_qp_init init = a.qp_init();
  init.recv_cq = a.make_cq(256);
  const Pair pair = connect({a.make_qp(init), b.make_qp()});
  if (!has(IBV_DEVICE_RC_RNR_NAK_GEN)) cable().script(Side::a, {}, lose);
  Outcomes flushed;
  for (uint64_t id = 0; id < 128; ++id) {
    if (id == 100) move_to(pair.a, IBV_QPS_ERR);
    post_recv(pair.a, id);
    post(pair.a, {.id = id, .flags = 0});
    flushed.push_back({id, IBV_WC_WR_FLUSH_ERR});
  }
  EXPECT_EQ(outcomes(a.cq, 128), flushed);
  EXPECT_EQ(outcomes(init.recv_cq, 128), flushed);
  EXPECT_EQ(a.events(), Events{});
}

TEST_P(QpStates, WrsPostedAfterAnErrorCompletionAreFlushed) {
  const Pair pair = connect();
  const Buffer& from = a.make_buffer(8);
  const SendWr write{.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = {0x1000, 0xbad}};
  EXPECT_TRUE(is_refused(pair, write, IBV_WC_REM_ACCESS_ERR));
  for (int i = 0; i < 4; ++i) EXPECT_EQ(run(pair, write), IBV_WC_WR_FLUSH_ERR);
}

TEST_P(QpStates, ResetRemovesOnlyTheQpsOwnCqesAndAllowsANewConnection) {
  const Pair pair = connect();
  const Pair other = connect();
  for (const Pair& each : {pair, other, pair, other})
    post(each.a, {.id = each.a == other.a ? 1U : 0U, .opcode = IBV_WR_RDMA_WRITE});
  post_recv(pair.b, 7);
  settle();
  move_to(pair.a, IBV_QPS_RESET);
  move_to(pair.b, IBV_QPS_RESET);
  EXPECT_EQ(outcomes(a.cq, 2), (Outcomes{{1}, {1}}));

  connect(pair, {.psn = 77});
  post_recv(pair.b, 8);
  EXPECT_EQ(run(pair, {}), IBV_WC_SUCCESS);
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{8}});
}

TEST_P(QpStates, AQpWithoutTheAccessFlagRefusesTheOperation) {
  RDMAPMD_NEEDS_IB_TRANSPORT("QP access flags");
  const Buffer& target = b.make_buffer(8);
  const Bytes before = target.bytes;
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    const Pair pair = connect({.access = 0});
    EXPECT_EQ(run(pair, {.opcode = opcode,
                         .sg_list = {a.make_buffer(8).all()},
                         .remote = target.at(0),
                         .compare_add = 1}),
              IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b.events(), (Events{{IBV_EVENT_QP_REQ_ERR, pair.b}}));
  }
  EXPECT_EQ(target.bytes, before);
}

TEST_P(QpStates, SqdFinishesStartedWrsAndHoldsLaterOnes) {
  RDMAPMD_NEEDS(has_sqd(), "SQD state");
  const Pair pair = connect();
  post(pair.a, {.id = 1});
  settle();
  const ibv_qp_attr drain{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
  ASSERT_EQ(rdmapmd_modify_qp(pair.a, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
  post(pair.a, {.id = 2});
  settle();
  EXPECT_TRUE(attributes_of(pair.a).sq_draining);
  EXPECT_EQ(a.events(), Events{});
  post_recv(pair.b, 1);
  post_recv(pair.b, 2);
  EXPECT_EQ(outcomes(a.cq, 1), Outcomes{{1}});
  EXPECT_EQ(a.events(), (Events{{IBV_EVENT_SQ_DRAINED, pair.a}}));
  EXPECT_FALSE(attributes_of(pair.a).sq_draining);
  move_to(pair.a, IBV_QPS_RTS);
  EXPECT_EQ(outcomes(a.cq, 1), Outcomes{{2}});
}

TEST_P(QpStates, AllOrNonePostsNothingIfOneWrIsInvalid) {
  const Pair pair = connect();
  const SendWr good{.opcode = IBV_WR_RDMA_WRITE};
  const std::array requests{good.to_wr(), SendWr{.opcode = IBV_WR_TSO}.to_wr()};
  EXPECT_EQ(rdmapmd_post_send(pair.a, requests.data(), 2, RDMAPMD_ALL_OR_NONE), 0);
  EXPECT_EQ(run(pair, good), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace rdmapmd::test
