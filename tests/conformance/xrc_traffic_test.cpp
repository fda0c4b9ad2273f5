// Requests that go through an XRC target QP to the SRQ that their XRCETH names.
#include <rte_mbuf.h>

#include "conformance/xrc.h"
#include "support/pool.h"

namespace rdmapmd::test {

namespace {

class Xrc : public WithXrc {
 protected:
  // Posts a message of four packets. Only the first arrives until the cable is released.
  void stall(Pair pair, const Receiver& receiver) {
    cable().script(Side::a, {pass, hold, hold, hold});
    post(pair.a, message_to(receiver.srqn, kSlot));
    settle();
  }
};
RDMAPMD_FOR_EVERY_DRIVER(Xrc);

TEST_P(Xrc, EachSrqsCqReportsItsOwnReceive) {
  const Pair pair = connect_xrc();
  fill(first, 100);
  fill(second, 200);
  ASSERT_EQ(run(pair, message_to(second.srqn, kSlot)), IBV_WC_SUCCESS);
  ASSERT_EQ(run(pair, {.opcode = IBV_WR_SEND_WITH_IMM,
                       .sg_list = {from.sge(5, 60)},
                       .imm_data = 7,
                       .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
                       .srq = first.srqn}),
            IBV_WC_SUCCESS);
  const ibv_wc one = completion(first.cq), two = completion(second.cq);
  EXPECT_EQ(std::tuple(one.wr_id, one.byte_len, one.imm_data, one.qp_num),
            std::tuple(100, 60, 7, rdmapmd_qp_num(pair.b)));
  EXPECT_EQ(std::tuple(two.wr_id, two.byte_len, two.wc_flags, two.qp_num),
            std::tuple(200, kSlot, 0, rdmapmd_qp_num(pair.b)));
  EXPECT_EQ(to.slice(100 % kSlots * kSlot, 60), from.slice(5, 60));
  EXPECT_EQ(to.slice(200 % kSlots * kSlot, kSlot), from.bytes);
}

TEST_P(Xrc, BurstThatAlternatesBetweenPollGroupsExecutesInOrder) {
  const Pair pair = connect_xrc();
  Buffer& counter = b.make_buffer(8);
  Buffer& results = a.make_buffer(8 * 20);
  Outcomes sent, of_first, of_second;
  for (uint64_t id = 0; id < 20; ++id) {
    const bool to_first = id % 3 == 1;
    const Receiver& receiver = to_first ? first : second;
    fill(receiver, id);
    SendWr send = message_to(receiver.srqn, id % 4 == 0 ? 3000 : 8);
    send.flags = 0;
    post(pair.a, send, RDMAPMD_MORE);
    if (id % 5 == 4) {
      post(pair.a,
           {.id = id,
            .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
            .sg_list = {results.sge(8 * id, 8)},
            .remote = counter.at(0),
            .compare_add = 1,
            .srq = to_first ? second.srqn : first.srqn},
           RDMAPMD_MORE);
      sent.push_back({id});
    }
    (to_first ? of_first : of_second).push_back({id});
  }
  EXPECT_EQ(outcomes(a.cq, sent.size()), sent);
  EXPECT_EQ(outcomes(first.cq, of_first.size()), of_first);
  EXPECT_EQ(outcomes(second.cq, of_second.size()), of_second);
  for (uint64_t i = 0; i < 4; ++i) EXPECT_EQ(results.word(8 * (5 * i + 4)), counter.word() - 4 + i);
}

TEST_P(Xrc, EmptySrqSendsRnrNaksAndHoldsUpLaterRequests) {
  const Pair pair = connect_xrc();
  fill(first, 1);
  post(pair.a, message_to(second.srqn), RDMAPMD_MORE);
  post(pair.a, message_to(first.srqn));
  until([&] { return a.xstat("rx_rnr_naks") > 2; });
  EXPECT_EQ(outcomes(a.cq, 0), Outcomes{});
  EXPECT_EQ(outcomes(first.cq, 0), Outcomes{});
  fill(second, 2);
  EXPECT_EQ(outcomes(a.cq, 2), (Outcomes{{0}, {0}}));
  EXPECT_EQ(outcomes(second.cq, 1), (Outcomes{{2}}));
  EXPECT_EQ(outcomes(first.cq, 1), (Outcomes{{1}}));
}

TEST_P(Xrc, EmptySrqFailsTheInitiatorAfterRnrRetry) {
  EXPECT_EQ(run(connect_xrc({.rnr_retry = 1}), message_to(second.srqn)), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_P(Xrc, ReadsWritesAndAtomicsAreCheckedAgainstTheSrqsPd) {
  rdmapmd_pd* pd = b.make_pd();
  const Receiver own = make_receiver(second.group, xrcd, pd);
  Buffer& remote = b.make_buffer(kSlot, kAllAccess, pd);
  Buffer& back = a.make_buffer(kSlot);
  for (SendWr request : {SendWr{.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}},
                         SendWr{.opcode = IBV_WR_RDMA_READ, .sg_list = {back.all()}},
                         SendWr{.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .sg_list = {back.sge(0, 8)}}}) {
    const Pair pair = connect_xrc();
    request.remote = remote.at(0);
    request.srq = own.srqn;
    EXPECT_EQ(run(pair, request), IBV_WC_SUCCESS) << request.opcode;
    request.srq = second.srqn;
    EXPECT_EQ(run(pair, request), IBV_WC_REM_ACCESS_ERR) << request.opcode;
    EXPECT_EQ(await_events(), (Events{{IBV_EVENT_QP_ACCESS_ERR, pair.b}}));
  }
  EXPECT_EQ(back.bytes, from.bytes);
}

TEST_P(Xrc, WriteWithImmediateConsumesAWqeOfTheSrq) {
  fill(second, 3);
  EXPECT_EQ(run(connect_xrc(), {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                .sg_list = {from.all()},
                                .remote = to.at(0),
                                .imm_data = 9,
                                .srq = second.srqn}),
            IBV_WC_SUCCESS);
  const ibv_wc wc = completion(second.cq);
  EXPECT_EQ(std::tuple(wc.wr_id, wc.opcode, wc.imm_data), std::tuple(3, IBV_WC_RECV_RDMA_WITH_IMM, 9));
}

TEST_P(Xrc, SrqnThatIsUnknownOrOfAnotherXrcdFailsAndTouchesNothing) {
  const Receiver foreign = make_receiver(second.group, check(b.try_xrcd()), b.pd);
  for (const Receiver& receiver : {first, second, foreign}) fill(receiver, 1);
  const Bytes before = to.bytes;
  for (const uint32_t number : {foreign.srqn, first.srqn ^ 0x8000, first.srqn ^ 0x408000, 0xffffffU}) {
    const Pair pair = connect_xrc();
    rdmapmd_qp* opened = check(b.try_open_qp(xrcd, rdmapmd_qp_num(pair.b), second.group));
    EXPECT_EQ(run(pair, message_to(number)), IBV_WC_REM_INV_REQ_ERR) << number;
    EXPECT_EQ(await_events(), (Events{{IBV_EVENT_QP_REQ_ERR, pair.b}}));
    EXPECT_EQ(await_events(second.group), (Events{{IBV_EVENT_QP_REQ_ERR, opened}}));
    EXPECT_EQ(state_of(pair.b), IBV_QPS_ERR);
  }
  for (const Receiver& receiver : {first, second, foreign}) EXPECT_EQ(outcomes(receiver.cq, 0), Outcomes{});
  EXPECT_EQ(to.bytes, before);
}

TEST_P(Xrc, MessageThatIsTooLongFailsItsReceiveWrAndTheTarget) {
  const Pair pair = connect_xrc();
  post_recv(second.srq, 1, {to.sge(0, 4)});
  EXPECT_EQ(run(pair, message_to(second.srqn)), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(outcomes(second.cq, 1), (Outcomes{{1, IBV_WC_LOC_LEN_ERR}}));
  EXPECT_EQ(state_of(pair.b), IBV_QPS_ERR);
}

TEST_P(Xrc, TargetThatEndsInMidMessageFlushesOnlyTheWqeThatItHeld) {
  for (uint64_t id = 0; id < 4; ++id) fill(second, id);
  for (uint64_t id = 0; id < 3; ++id) {
    const Pair pair = connect_xrc();
    stall(pair, second);
    if (id == 2)
      check(b.destroy(pair.b));
    else
      move_to(pair.b, id == 0 ? IBV_QPS_ERR : IBV_QPS_RESET);
    EXPECT_EQ(outcomes(second.cq, 1), (Outcomes{{id, IBV_WC_WR_FLUSH_ERR}}));
    cable().release(Side::a);
  }
  EXPECT_EQ(run(connect_xrc(), message_to(second.srqn)), IBV_WC_SUCCESS);
  EXPECT_EQ(outcomes(second.cq, 1), (Outcomes{{3}}));
}

TEST_P(Xrc, SrqThatIsDestroyedInMidMessageFailsTheInitiator) {
  const Pair pair = connect_xrc();
  fill(second, 1);
  stall(pair, second);
  ASSERT_EQ(b.destroy(second.srq), 0);
  EXPECT_EQ(completion(a.cq).status, IBV_WC_REM_OP_ERR);
}

TEST_P(Xrc, LostPacketIsNakedByThePollGroupThatGetsTheNextOne) {
  const Pair pair = connect_xrc();
  fill(first, 1);
  fill(second, 2);
  cable().script(Side::a, {lose});
  post(pair.a, message_to(first.srqn), RDMAPMD_MORE);
  post(pair.a, message_to(second.srqn));
  EXPECT_EQ(outcomes(a.cq, 2), (Outcomes{{0}, {0}}));
  EXPECT_EQ(outcomes(first.cq, 1), (Outcomes{{1}}));
  EXPECT_EQ(outcomes(second.cq, 1), (Outcomes{{2}}));
}

TEST_P(Xrc, SrqRaisesItsLimitEvent) {
  fill(first, 1);
  fill(first, 2);
  arm(first.srq, 2);
  ASSERT_EQ(run(connect_xrc(), message_to(first.srqn)), IBV_WC_SUCCESS);
  EXPECT_EQ(await_events(), (Events{{IBV_EVENT_SRQ_LIMIT_REACHED, first.srq}}));
}

TEST_P(Xrc, SrqCanBeFedFromAMempool) {
  const Pool pool(31, 896);
  rdmapmd_srq_init init = b.xrc_srq_init(xrcd, first.cq, 7);
  init.pool = pool;
  rdmapmd_srq* srq = b.make_xrc_srq(init);
  const Pair pair = connect_xrc();
  EXPECT_EQ(run(pair, message_to(number_of(srq), 100)), IBV_WC_SUCCESS);
  const ibv_wc wc = completion(first.cq);
  rte_mbuf* mbuf = check(rdmapmd_wc_mbuf(&wc));
  const auto* data = rte_pktmbuf_mtod(mbuf, uint8_t*);
  EXPECT_EQ(Bytes(data, data + mbuf->data_len), from.slice(0, 100));
  rte_pktmbuf_free(mbuf);
  EXPECT_EQ(
      run(pair,
          {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0), .srq = number_of(srq)}),
      IBV_WC_SUCCESS);
  EXPECT_EQ(run(pair, message_to(number_of(srq))), IBV_WC_SUCCESS);
  ASSERT_EQ(b.destroy(srq), 0);
}

}  // namespace

}  // namespace rdmapmd::test
