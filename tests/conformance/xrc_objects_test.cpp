// XRC domains, SRQs and QPs: how they are created, shared and destroyed.
#include <sys/mman.h>

#include "conformance/xrc.h"
#include "support/connecting.h"
#include "support/file.h"

namespace rdmapmd::test {

namespace {

class XrcObjects : public WithXrc {
 protected:
  const File file{memfd_create("domain", 0), "make a file"};
};
RDMAPMD_FOR_EVERY_DRIVER(XrcObjects);

TEST_P(XrcObjects, XrcdHonoursOpenFlagsAndEndsWithItsLastHandle) {
  EXPECT_EQ(errno_of(b.try_xrcd(file, 0)), ENOENT);
  rdmapmd_xrcd* made = check(b.try_xrcd(file, O_CREAT | O_EXCL));
  EXPECT_EQ(errno_of(b.try_xrcd(file, O_CREAT | O_EXCL)), EEXIST);
  rdmapmd_xrcd* joined = check(b.try_xrcd(file, 0));
  ASSERT_EQ(b.destroy(made), 0);
  EXPECT_EQ(errno_of(b.try_xrcd(file, O_CREAT | O_EXCL)), EEXIST);
  ASSERT_EQ(b.destroy(joined), 0);
  EXPECT_EQ(errno_of(b.try_xrcd(file, 0)), ENOENT);
  EXPECT_EQ(errno_of(b.try_xrcd(INT_MAX)), EBADF);
}

TEST_P(XrcObjects, XrcdBelongsToTheInodeAndNotToTheDescriptor) {
  const File again(open(("/proc/self/fd/" + std::to_string(file)).c_str(), O_RDONLY), "open the file again");
  const File other(memfd_create("other", 0), "make a file");
  const uint32_t number = rdmapmd_qp_num(b.make_xrc_target(check(b.try_xrcd(file))));
  EXPECT_NE(b.try_open_qp(check(b.try_xrcd(again)), number), nullptr);
  EXPECT_EQ(errno_of(b.try_open_qp(check(b.try_xrcd(other)), number)), EINVAL);
  EXPECT_EQ(errno_of(b.try_open_qp(xrcd, number)), EINVAL);
}

TEST_P(XrcObjects, AnSrqWithZeroMaxWrStillServesWrites) {
  rdmapmd_srq* srq = b.make_xrc_srq(b.xrc_srq_init(xrcd, first.cq, 0));
  EXPECT_EQ(
      run(connect_xrc(),
          {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0), .srq = number_of(srq)}),
      IBV_WC_SUCCESS);
  EXPECT_EQ(to.slice(0, kSlot), from.bytes);
}

TEST_P(XrcObjects, WhatIsInUseCannotBeDestroyed) {
  rdmapmd_xrcd* domain = check(b.try_xrcd());
  rdmapmd_qp* target = b.make_xrc_target(domain);
  EXPECT_EQ(b.destroy(domain), -EBUSY);
  EXPECT_EQ(b.destroy(xrcd), -EBUSY);
  EXPECT_EQ(b.destroy(first.cq), -EBUSY);
  ASSERT_EQ(b.destroy(target), 0);
  EXPECT_EQ(b.destroy(domain), 0);
}

TEST_P(XrcObjects, OnlyAnXrcSrqHasAnSrqnAndOnlyABasicSrqTakesAQp) {
  uint32_t number = 0;
  EXPECT_NE(first.srqn, second.srqn);
  EXPECT_EQ(rdmapmd_get_srq_num(b.make_srq(4), &number), -EOPNOTSUPP);
  rdmapmd_qp_init init = b.qp_init(first.srq);
  EXPECT_EQ(errno_of(b.try_make(init)), EINVAL);
}

TEST_P(XrcObjects, SrqNeedsAnXrcdOfItsDeviceAndACqOfItsPollGroup) {
  for (rdmapmd_srq_init init : {b.xrc_srq_init(nullptr, b.cq), b.xrc_srq_init(check(a.try_xrcd()), b.cq),
                                b.xrc_srq_init(xrcd, nullptr), b.xrc_srq_init(xrcd, second.cq)})
    EXPECT_EQ(errno_of(b.try_make(init)), EINVAL);
}

TEST_P(XrcObjects, InitiatorHasNoReceiveQueueAndTargetHasNoQueues) {
  const Pair pair = connect_xrc();
  EXPECT_EQ(attributes_of(pair.a).cap.max_recv_wr, 0);
  EXPECT_EQ(attributes_of(pair.b).cap.max_send_wr + attributes_of(pair.b).cap.max_recv_wr, 0);
  EXPECT_EQ(try_post_recv(pair.a, 1), EINVAL);
  EXPECT_EQ(try_post_recv(pair.b, 1), EINVAL);
  EXPECT_EQ(try_post(pair.b, {}), EINVAL);
  rdmapmd_qp_init init = b.qp_init(nullptr, IBV_QPT_XRC_RECV);
  EXPECT_EQ(errno_of(b.try_make(init)), EINVAL);
}

TEST_P(XrcObjects, InitiatorAndTargetEachNeedOnlyTheirOwnAttributes) {
  const Pair pair{a.make_xrc_initiator(), b.make_xrc_target(xrcd)};
  ibv_qp_attr sender = QpParams{}.attributes(b.gid(), rdmapmd_qp_num(pair.b));
  ibv_qp_attr target = QpParams{}.attributes(a.gid(), rdmapmd_qp_num(pair.a));
  bring_up(pair.a, sender, IBV_QPS_RTR, IBV_QPT_UC);
  bring_up(pair.a, sender);
  bring_up(pair.b, target, IBV_QPS_INIT);
  target.qp_state = IBV_QPS_RTR;
  EXPECT_EQ(rdmapmd_modify_qp(pair.b, &target, mask_for(IBV_QPS_RTR, IBV_QPT_UC)), -EINVAL);
  bring_up(pair.b, target, IBV_QPS_RTR);
  fill(first, 1);
  EXPECT_EQ(run(pair, message_to(first.srqn)), IBV_WC_SUCCESS);
  EXPECT_EQ(await_events(), (Events{{IBV_EVENT_COMM_EST, pair.b}}));
  target.qp_state = IBV_QPS_RTS;
  EXPECT_EQ(rdmapmd_modify_qp(pair.b, &target, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_SQ_PSN), 0);
}

TEST_P(XrcObjects, TargetLivesUntilItsLastHandleIsDestroyed) {
  const Pair pair = connect_xrc({.timeout = kShortTimeout});
  const uint32_t number = rdmapmd_qp_num(pair.b);
  rdmapmd_qp* opened = check(b.try_open_qp(xrcd, number, second.group));
  EXPECT_EQ(rdmapmd_qp_num(opened), number);
  EXPECT_EQ(attributes_of(opened).dest_qp_num, rdmapmd_qp_num(pair.a));
  ASSERT_EQ(b.destroy(pair.b), 0);
  fill(first, 1);
  fill(first, 2);
  EXPECT_EQ(run(pair, message_to(first.srqn)), IBV_WC_SUCCESS);
  ASSERT_EQ(b.destroy(opened), 0);
  EXPECT_EQ(errno_of(b.try_open_qp(xrcd, number)), EINVAL);
  EXPECT_EQ(run(pair, message_to(first.srqn)), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(outcomes(first.cq, 1), (Outcomes{{1}}));
}

TEST_P(XrcObjects, OnlyATargetCanBeOpened) {
  for (const uint32_t number : {0U, 1U, 0xffffffU, UINT32_MAX, rdmapmd_qp_num(b.make_qp()),
                                rdmapmd_qp_num(b.make_xrc_target(xrcd)) ^ 1})
    EXPECT_EQ(errno_of(b.try_open_qp(xrcd, number)), EINVAL) << number;
}

TEST_P(XrcObjects, TargetCanBeResetThroughAnyHandleAndConnectedAgain) {
  const Pair old = connect_xrc();
  fill(second, 1);
  fill(second, 2);
  ASSERT_EQ(run(old, message_to(second.srqn)), IBV_WC_SUCCESS);
  move_to(check(b.try_open_qp(xrcd, rdmapmd_qp_num(old.b), second.group)), IBV_QPS_RESET);
  EXPECT_EQ(state_of(old.b), IBV_QPS_RESET);
  EXPECT_EQ(run(connect({a.make_xrc_initiator(), old.b}, {.psn = 77}), message_to(second.srqn)),
            IBV_WC_SUCCESS);
  EXPECT_EQ(outcomes(second.cq, 2), (Outcomes{{1}, {2}}));
}

TEST_P(XrcObjects, DestroyingAnSrqRemovesOnlyItsOwnCqes) {
  const Receiver other{b.group, first.cq, b.make_xrc_srq(b.xrc_srq_init(xrcd, first.cq))};
  const Pair pair = connect_xrc();
  for (uint64_t id = 0; id < 4; ++id) {
    fill(id % 2 == 0 ? first : other, id);
    ASSERT_EQ(run(pair, message_to(id % 2 == 0 ? first.srqn : other.srqn)), IBV_WC_SUCCESS);
  }
  ASSERT_EQ(b.destroy(other.srq), 0);
  EXPECT_EQ(outcomes(first.cq, 2), (Outcomes{{0}, {2}}));
  EXPECT_EQ(run(pair, message_to(other.srqn)), IBV_WC_REM_INV_REQ_ERR);
}

TEST_P(XrcObjects, TheCmConnectsAnInitiatorToATarget) {
  listen_on(b.make_cm(RDMA_PS_IB), SocketAddress(b.gid()));
  const Pair pair{a.make_xrc_initiator(), b.make_xrc_target(xrcd)};
  rdmapmd_cm* caller = connect_to(a.make_cm(RDMA_PS_IB), SocketAddress(b.gid()), cm_param(pair.a));
  const rdmapmd_cm_event request = await(b, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.qp_type, IBV_QPT_XRC_RECV);
  const rdmapmd_cm_param wrong = cm_param(b.make_qp());
  EXPECT_EQ(rdmapmd_cm_accept(request.cm, &wrong), -EINVAL);
  accept(request.cm, cm_param(pair.b));
  EXPECT_EQ(await(a, RDMA_CM_EVENT_ESTABLISHED).conn.qp_num, rdmapmd_qp_num(pair.b));
  await(b, RDMA_CM_EVENT_ESTABLISHED);
  fill(second, 1);
  EXPECT_EQ(run(pair, message_to(second.srqn)), IBV_WC_SUCCESS);
  EXPECT_EQ(
      run(pair,
          {.opcode = IBV_WR_RDMA_READ, .sg_list = {from.sge(0, 8)}, .remote = to.at(0), .srq = first.srqn}),
      IBV_WC_SUCCESS);
  check(rdmapmd_cm_disconnect(caller));
  await(b, RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace

}  // namespace rdmapmd::test
