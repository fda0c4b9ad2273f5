// QPs that check that their peer is alive.
#include <thread>

#include "conformance/conformance.h"
#include "support/connecting.h"

namespace rdmapmd::test {
namespace {

class Keepalive : public Conformance {
 protected:
  static constexpr uint32_t kIntervalMs = 5;

  Keepalive() {
    init.keepalive_ms = kIntervalMs;
    init.cap.max_send_wr = 4;
    pair = {check(a.try_make(init)), b.make_qp()};
  }

  // Polls node a's CQ, and returns how many completions the application saw.
  size_t poll() {
    std::array<ibv_wc, 64> found{};
    return rdmapmd_poll_cq(a.cq, found.data(), found.size());
  }
  void pass_interval() {
    std::this_thread::sleep_for(std::chrono::milliseconds(3 * kIntervalMs));
    EXPECT_EQ(poll(), 0);
  }

  rdmapmd_qp_init init = a.qp_init();
  Pair pair{};
};
RDMAPMD_FOR_EVERY_DRIVER(Keepalive);

TEST_P(Keepalive, TakesNoSlotOrCompletionOrReceiveFromTheApplication) {
  connect(pair);
  post_recv(pair.b, 1);
  const size_t slots = init.cap.max_send_wr;
  EXPECT_EQ(attributes_of(pair.a).cap.max_send_wr, slots);
  for (int round = 0; round < 3; ++round) {
    pass_interval();
    for (uint64_t id = 0; id < slots; ++id) post(pair.a, {.id = id, .opcode = IBV_WR_RDMA_WRITE});
    const Outcomes found = outcomes(a.cq, slots);
    ASSERT_EQ(found.size(), slots);
    EXPECT_EQ(found.back(), Outcome{slots - 1});
  }
  EXPECT_TRUE(completions(b.cq, 0).empty());
  EXPECT_EQ(state_of(pair.a), IBV_QPS_RTS);
}

TEST_P(Keepalive, WakesASleepingGroupInTime) {
  connect(pair);
  rdmapmd_wait wait{};
  rdmapmd_prepare_wait(a.group, &wait);
  EXPECT_GE(wait.timeout_ns, 0);
  EXPECT_LE(wait.timeout_ns, kIntervalMs * 1'000'000);
}

TEST_P(Keepalive, IsSentByAGroupThatOnlySleepsUntilItsCqNotifies) {
  connect(pair);
  rdmapmd_req_notify_cq(a.cq, 0);
  EXPECT_EQ(poll(), 0);  // one may have completed before the CQ was armed
  until([&] {
    void* context = nullptr;
    return a.wake(), rdmapmd_poll_notifications(a.group, &context, 1) == 1;
  });
  EXPECT_EQ(poll(), 0);
}

TEST_P(Keepalive, EndsAConnectionWhosePeerIsSilent) {
  RDMAPMD_NEEDS_IB_TRANSPORT("ACK timeout");
  RDMAPMD_NEEDS(a.has_ipv4() || a.is_infiniband(), "IPv4, which the cable's filter needs");
  const SocketAddress address{b.gid()};
  listen_on(b.make_cm(), address);
  rdmapmd_cm_param param = cm_param(pair.a);
  param.ack_timeout = kShortTimeout;
  connect_to(a.make_cm(), address, param);
  accept(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, cm_param(pair.b));
  await(a, RDMA_CM_EVENT_ESTABLISHED);
  cable().script(Side::a, {}, lose);
  until([&] {
    EXPECT_EQ(poll(), 0);
    return state_of(pair.a) == IBV_QPS_ERR;
  });
  EXPECT_EQ(poll(), 0);
  EXPECT_EQ(await(a, RDMA_CM_EVENT_DISCONNECTED).status, -ETIMEDOUT);
  EXPECT_EQ(std::ranges::count(a.events(), Event{IBV_EVENT_QP_FATAL, pair.a}), 1);
  EXPECT_STRNE(rdmapmd_qp_error(pair.a), "");
}

TEST_P(Keepalive, IsOnlyForRc) {
  init.type = IBV_QPT_UD;
  EXPECT_EQ(errno_of(a.try_make(init)), EINVAL);
}

}  // namespace
}  // namespace rdmapmd::test
