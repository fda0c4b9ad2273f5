// SRQs: what happens when an attached QP fails, is reset or is destroyed.
#include "srq.h"
#include "support/short_run.h"

namespace rdmapmd::test {
namespace {

class SrqErrors : public WithSrq {
 protected:
  Pair failing = connect(srq);
  Pair other = connect(srq);
};
RDMAPMD_FOR_EVERY_DRIVER(SrqErrors);

TEST_P(SrqErrors, AnIdleQpFlushesNothingAndRaisesLastWqeReachedOnce) {
  fill({1, 2, 3, 4, 5, 6, 7, 8});
  move_to(failing.b, IBV_QPS_ERR);
  move_to(failing.b, IBV_QPS_ERR);
  EXPECT_EQ(outcomes(b.cq, 0), Outcomes{});
  EXPECT_EQ(b.events(), (Events{{IBV_EVENT_QP_LAST_WQE_REACHED, failing.b}}));
  deliver(other, 8);
  EXPECT_EQ(outcomes(b.cq, 8), (Outcomes{{1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}}));
}

TEST_P(SrqErrors, AQpFlushesOnlyTheWqeThatItHeld) {
  fill({1, 2, 3, 4});
  stall(failing);
  move_to(failing.b, IBV_QPS_ERR);
  EXPECT_EQ(outcomes(b.cq, 1), (Outcomes{{1, IBV_WC_WR_FLUSH_ERR}}));
  EXPECT_EQ(b.events(), (Events{{IBV_EVENT_QP_LAST_WQE_REACHED, failing.b}}));
  cable().release(Side::a);
  post(failing.a, {});
  if (a.is_iwarp()) completions(a.cq, 2);  // the TCP connection was reset, which flushes both sends

  deliver(other, 3);
  EXPECT_EQ(outcomes(b.cq, 3), (Outcomes{{2}, {3}, {4}}));
}

TEST_P(SrqErrors, EarlierCqesCanBePolledAfterLastWqeReached) {
  fill({1, 2});
  deliver(failing, 1);
  move_to(failing.b, IBV_QPS_ERR);
  EXPECT_EQ(b.events().size(), 1U);
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
}

TEST_P(SrqErrors, AMessageThatIsTooLongFailsOnlyItsQp) {
  for (const uint32_t room : {7U, 4000U}) {
    const Pair pair = connect(srq);
    const Bytes beyond = to.slice(room, 96);
    post_recv(srq, 0, {to.sge(0, room)});
    fill({2});
    EXPECT_TRUE(is_refused(pair, {.sg_list = {from.sge(0, room + 1)}}, IBV_WC_REM_INV_REQ_ERR));
    deliver(other, 1);
    EXPECT_EQ(outcomes(b.cq, 2), (Outcomes{{0, IBV_WC_LOC_LEN_ERR}, {2}}));
    EXPECT_EQ(b.events(), (Events{{IBV_EVENT_QP_LAST_WQE_REACHED, pair.b}}));
    EXPECT_EQ(to.slice(room, 96), beyond);
  }
}

TEST_P(SrqErrors, ResetFreesTheQpsWqesAndKeepsTheCqesOfOtherQps) {
  fill({1, 2, 3, 4});
  top_up();
  deliver(failing, 1);
  deliver(other, 1);
  deliver(failing, 1);
  stall(failing);
  move_to(failing.b, IBV_QPS_RESET);
  EXPECT_EQ(top_up(), 3U);
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{2}});
}

TEST_P(SrqErrors, TenThousandQpsThatEndInMidMessageLeakNoWqe) {
  RDMAPMD_SKIP_IF_EMULATED("ten thousand connections take minutes");
  top_up();
  const int cycles = is_short_sanitized_run() ? 500 : 10'000;
  for (int cycle = 0; cycle < cycles; ++cycle) {
    const Pair pair = connect(srq);
    post(pair.a, {});  // signaled, so that no extra ACK request uses up the script below
    settle();
    cable().script(Side::a, {pass}, lose);
    post(pair.a, {.sg_list = {from.sge(0, 1500)}});
    settle();
    cable().release(Side::a);
    if (cycle % 2 == 0) move_to(pair.b, IBV_QPS_RESET);
    a.destroy(pair.a);
    b.destroy(pair.b);
    ASSERT_EQ(top_up(), 2U) << cycle;
  }
  deliver(other, capacity);
  EXPECT_EQ(completions(b.cq, capacity).size(), capacity);
  EXPECT_EQ(top_up(), capacity);
}

TEST_P(SrqErrors, AnSrqErrorFailsItsQpsAndNoOthers) {
  const Pair unrelated = connect(b.make_srq(1));
  fabric->break_srq(srq);
  settle();
  const Events events = b.events();
  EXPECT_EQ(std::ranges::count(events, Event{IBV_EVENT_SRQ_ERR, srq}), 1);
  for (rdmapmd_qp* qp : {failing.b, other.b}) {
    EXPECT_EQ(state_of(qp), IBV_QPS_ERR);
    EXPECT_EQ(std::ranges::count(events, Event{IBV_EVENT_QP_LAST_WQE_REACHED, qp}), 1);
  }
  EXPECT_EQ(state_of(unrelated.b), IBV_QPS_RTS);
}

}  // namespace
}  // namespace rdmapmd::test
