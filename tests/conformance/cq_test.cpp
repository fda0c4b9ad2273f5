// CQs: resizing, arming, and the removal of a destroyed QP's CQEs.
#include <chrono>

#include "conformance/conformance.h"

namespace rdmapmd::test {
namespace {

class Cqs : public Conformance {
 protected:
  Cqs() {
    rdmapmd_qp_init init = b.qp_init();
    init.recv_cq = cq;
    pair = connect({a.make_qp(), b.make_qp(init)});
  }
  void deliver(uint64_t id, unsigned flags = 0) {
    post_recv(pair.b, id);
    ASSERT_EQ(run(pair, {.flags = IBV_SEND_SIGNALED | flags}), IBV_WC_SUCCESS);
  }
  int notifications() {
    std::array<void*, 4> contexts{};
    return rdmapmd_poll_notifications(b.group, contexts.data(), contexts.size());
  }

  // Makes a QP and moves it to ERR, so that `count` receive WRs, with ids from `first` up, are flushed into
  // `into`.
  rdmapmd_qp* make_flushed(rdmapmd_cq* into, uint64_t first, uint32_t count) {
    rdmapmd_qp_init init = b.qp_init();
    init.send_cq = init.recv_cq = into;
    init.cap = {1, count, 1, 1};
    rdmapmd_qp* qp = b.make_qp(init);
    bring_up(qp, QpParams{}.attributes(a.gid(), 0), IBV_QPS_INIT);
    for (uint64_t id = first; id != first + count; ++id) post_recv(qp, id);
    move_to(qp, IBV_QPS_ERR);
    return qp;
  }

  rdmapmd_cq* cq = b.make_cq(4);
  Pair pair{};
};
RDMAPMD_FOR_EVERY_DRIVER(Cqs);

TEST_P(Cqs, KeepTheirCqesInOrderThroughAResize) {
  uint32_t unchanged = 4;
  RDMAPMD_NEEDS(rdmapmd_resize_cq(cq, &unchanged) != -EOPNOTSUPP, "CQ resize");
  deliver(0);
  ASSERT_EQ(outcomes(cq, 1), Outcomes{{0}});
  Outcomes expected;
  for (uint64_t id = 1; id <= 20; ++id) {
    if (id == 5) {
      uint32_t entries = 3;
      EXPECT_EQ(rdmapmd_resize_cq(cq, &entries), -EINVAL);
      ASSERT_EQ(rdmapmd_resize_cq(cq, &(entries = 20)), 0);
    }
    deliver(id);
    expected.push_back({id});
  }
  EXPECT_EQ(outcomes(cq, 20), expected);
}

TEST_P(Cqs, DropTheCqesOfADestroyedQpAndReuseTheirSlots) {
  for (const uint32_t each : {2U, 150U}) {
    rdmapmd_cq* shared = b.make_cq(7 * each);
    Outcomes expected;
    rdmapmd_qp* victim = nullptr;
    // The CQ gets more than twice as many CQEs as it holds. Every sixth QP is kept, and so are its CQEs.
    for (uint64_t i = 0; i < 18; ++i) {
      rdmapmd_qp* qp = make_flushed(shared, i * each, each);
      if (victim != nullptr) check(b.destroy(victim));
      victim = i % 6 == 0 ? nullptr : qp;
      for (uint32_t id = 0; victim == nullptr && id < each; ++id)
        expected.push_back({i * each + id, IBV_WC_WR_FLUSH_ERR});
    }
    check(b.destroy(victim));
    uint32_t entries = 3 * each;
    if (each == 2 && !b.is_iwarp()) check(rdmapmd_resize_cq(shared, &entries));
    EXPECT_EQ(outcomes(shared, expected.size()), expected);
    EXPECT_EQ(b.events(), Events{});
  }
}

TEST_P(Cqs, DoNotSlowTheDestructionOfAQpWithTheCqesOfOthers) {
  rdmapmd_cq* shared = b.make_cq(33'000);
  // The minimum of several runs excludes the machine's noise and one-time work.
  const auto time_to_destroy = [&] {
    auto least = std::chrono::steady_clock::duration::max();
    for (int i = 0; i < 6; ++i) {
      rdmapmd_qp* qp = make_flushed(shared, 0, 1);
      const auto start = std::chrono::steady_clock::now();
      check(b.destroy(qp));
      least = std::min(least, std::chrono::steady_clock::now() - start);
    }
    return least.count();
  };
  const int64_t alone = time_to_destroy();
  for (int i = 0; i < 4; ++i) make_flushed(shared, 0, 4000);
  EXPECT_LT(time_to_destroy(), 5 * alone);
}

TEST_P(Cqs, NotifyOnceAndOnlyForACqeAddedAfterArming) {
  deliver(1);
  rdmapmd_req_notify_cq(cq, 0);
  EXPECT_EQ(notifications(), 0);
  deliver(2);
  EXPECT_EQ(notifications(), 1);
  deliver(3);
  EXPECT_EQ(notifications(), 0);
}

TEST_P(Cqs, ArmedForSolicitedOnlyNotifyForASolicitedOrFailedCompletion) {
  rdmapmd_req_notify_cq(cq, 1);
  deliver(1);
  EXPECT_EQ(notifications(), 0);
  deliver(2, IBV_SEND_SOLICITED);
  EXPECT_EQ(notifications(), 1);
  rdmapmd_req_notify_cq(cq, 1);
  post_recv(pair.b, 3);
  move_to(pair.b, IBV_QPS_ERR);
  EXPECT_EQ(notifications(), 1);
}

}  // namespace
}  // namespace rdmapmd::test
