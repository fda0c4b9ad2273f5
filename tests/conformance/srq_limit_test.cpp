// SRQs: the limit event, and resizing.
#include "srq.h"

namespace rdmapmd::test {
namespace {

class SrqLimit : public WithSrq {};
RDMAPMD_FOR_EVERY_DRIVER(SrqLimit);

TEST_P(SrqLimit, FiresOnceWhenFewerWqesRemainAndDisplacesNoCqe) {
  const Pair pair = connect(srq);
  fill({1, 2, 3, 4, 5, 6, 7, 8});
  arm(srq, 4);
  deliver(pair, 4);
  EXPECT_EQ(b.events(), Events{});
  EXPECT_EQ(attributes_of(srq).srq_limit, 4U);
  deliver(pair, 1);
  EXPECT_EQ(b.events(), (Events{{IBV_EVENT_SRQ_LIMIT_REACHED, srq}}));
  EXPECT_EQ(attributes_of(srq).srq_limit, 0U);
  deliver(pair, 3);
  EXPECT_EQ(b.events(), Events{});
  EXPECT_EQ(outcomes(b.cq, 8), (Outcomes{{1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}}));
}

TEST_P(SrqLimit, CanBeArmedAgainAndDisarmed) {
  const Pair pair = connect(srq);
  fill({1, 2, 3});
  for (int i = 0; i < 2; ++i) {
    arm(srq, capacity);
    deliver(pair, 1);
    EXPECT_EQ(b.events().size(), 1U);
  }
  arm(srq, capacity);
  arm(srq, 0);
  deliver(pair, 1);
  EXPECT_EQ(b.events(), Events{});
}

TEST_P(SrqLimit, CannotExceedMaxWr) {
  arm(srq, 2);
  const ibv_srq_attr attributes{.srq_limit = capacity + 1};
  EXPECT_EQ(rdmapmd_modify_srq(srq, &attributes, IBV_SRQ_LIMIT), -EINVAL);
  EXPECT_EQ(attributes_of(srq).srq_limit, 2U);
}

TEST_P(SrqLimit, EventNamesTheSrqAndItsContext) {
  rdmapmd_srq_init init = b.srq_init(1);
  init.context = this;
  srq = check(b.try_make(init));
  fill({1});
  arm(srq, 1);
  deliver(connect(srq), 1);
  rdmapmd_event event{};
  ASSERT_EQ(rdmapmd_poll_events(b.group, &event, 1), 1);
  EXPECT_EQ(event.element.srq, srq);
  EXPECT_EQ(event.context, this);
}

TEST_P(SrqLimit, EventThatWasNotPolledIsDiscardedWithItsSrq) {
  const Pair pair = connect(srq);
  fill({1});
  arm(srq, 1);
  deliver(pair, 1);
  move_to(pair.b, IBV_QPS_ERR);
  ASSERT_EQ(b.destroy(pair.b), 0);
  ASSERT_EQ(b.destroy(srq), 0);
  EXPECT_EQ(b.events(), Events{});
}

class SrqResize : public WithSrq {
 protected:
  void SetUp() override {
    if ((b.limits().device_cap_flags & IBV_DEVICE_SRQ_RESIZE) != 0) return;
    EXPECT_EQ(resize(100, 0), -EOPNOTSUPP);
    GTEST_SKIP() << "the adapter cannot resize an SRQ";
  }

  int resize(uint32_t max_wr, uint32_t limit) {
    const ibv_srq_attr attributes{.max_wr = max_wr, .srq_limit = limit};
    return rdmapmd_modify_srq(srq, &attributes, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT);
  }
};
RDMAPMD_FOR_EVERY_DRIVER(SrqResize);

TEST_P(SrqResize, KeepsPostedWqesInOrderAndTheOneThatAQpHolds) {
  const Pair slow = connect(srq);
  const Pair quick = connect(srq);
  fill({1, 2, 3});
  stall(slow);
  ASSERT_EQ(resize(3, 0), 0);
  ASSERT_EQ(resize(100, 0), 0);
  fill({4});
  EXPECT_EQ(top_up(), attributes_of(srq).max_wr - 4);
  deliver(quick, 3);
  cable().release(Side::a);
  EXPECT_EQ(outcomes(b.cq, 4), (Outcomes{{2}, {3}, {4}, {1}}));
  EXPECT_EQ(slot(1), from.bytes);
}

TEST_P(SrqResize, ThatIsRefusedChangesNothing) {
  fill({1, 2, 3, 4});
  EXPECT_EQ(resize(3, 1), -EINVAL);
  EXPECT_EQ(resize(100, 101), -EINVAL);
  EXPECT_EQ(resize(static_cast<uint32_t>(b.limits().max_srq_wr) + 1, 1), -EINVAL);
  EXPECT_EQ(attributes_of(srq).srq_limit, 0U);
  EXPECT_EQ(top_up(), capacity - 4);
}

TEST_P(SrqResize, ThatRunsOutOfMemoryLeavesTheSrqWorking) {
  const Pair pair = connect(srq);
  fill({1, 2, 3, 4});
  fabric->without_memory([this] { EXPECT_EQ(resize(1 << 16, 3), -ENOMEM); });

  EXPECT_EQ(attributes_of(srq).max_wr, capacity);
  EXPECT_EQ(attributes_of(srq).srq_limit, 0U);
  arm(srq, 2);
  deliver(pair, 3);
  EXPECT_EQ(b.events(), (Events{{IBV_EVENT_SRQ_LIMIT_REACHED, srq}}));
  EXPECT_EQ(outcomes(b.cq, 3), (Outcomes{{1}, {2}, {3}}));
}

}  // namespace
}  // namespace rdmapmd::test
