// Resizing a CQ, and its notifications.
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
    receive(pair.b, id);
    ASSERT_EQ(run(pair, {.flags = IBV_SEND_SIGNALED | flags}), IBV_WC_SUCCESS);
  }
  int notifications() {
    std::array<void*, 4> contexts{};
    return rdmapmd_poll_notifications(b.group, contexts.data(), contexts.size());
  }

  rdmapmd_cq* cq = b.make_cq(4);
  Pair pair{};
};
RDMAPMD_FOR_EVERY_DRIVER(Cqs);

TEST_P(Cqs, KeepTheirCompletionsInOrderThroughAResize) {
  uint32_t unchanged = 4;
  RDMAPMD_NEEDS(rdmapmd_resize_cq(cq, &unchanged) != -EOPNOTSUPP, "way to resize a CQ");
  deliver(0);
  ASSERT_EQ(outcomes(cq, 1), Outcomes{{0}});
  Outcomes due;
  for (uint64_t id = 1; id <= 20; ++id) {
    if (id == 5) {
      uint32_t entries = 3;
      EXPECT_EQ(rdmapmd_resize_cq(cq, &entries), -EINVAL);
      ASSERT_EQ(rdmapmd_resize_cq(cq, &(entries = 20)), 0);
    }
    deliver(id);
    due.push_back({id});
  }
  EXPECT_EQ(outcomes(cq, 20), due);
}

TEST_P(Cqs, NotifyOnceAndOnlyOfWhatComesAfterTheRequest) {
  deliver(1);
  rdmapmd_req_notify_cq(cq, 0);
  EXPECT_EQ(notifications(), 0);
  deliver(2);
  EXPECT_EQ(notifications(), 1);
  deliver(3);
  EXPECT_EQ(notifications(), 0);
}

TEST_P(Cqs, CanWaitForWhatIsSolicitedOrFails) {
  rdmapmd_req_notify_cq(cq, 1);
  deliver(1);
  EXPECT_EQ(notifications(), 0);
  deliver(2, IBV_SEND_SOLICITED);
  EXPECT_EQ(notifications(), 1);
  rdmapmd_req_notify_cq(cq, 1);
  receive(pair.b, 3);
  move_to(pair.b, IBV_QPS_ERR);
  EXPECT_EQ(notifications(), 1);
}

}  // namespace
}  // namespace rdmapmd::test
