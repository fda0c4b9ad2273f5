// Poll groups that run on separate lcores.
#include <rte_launch.h>

#include <atomic>

#include "conformance/conformance.h"

namespace rdmapmd::test {
namespace {

constexpr uint32_t kStreamed = 3000, kWindow = 16;

// One lcore's share of the test: a poll group with its own CQs and SRQ, and one QP of a connection.
struct Worker {
  Worker(Node& node, rdmapmd_group* own_group)
      : group(own_group), sent(node.make_cq(kWindow, group)), received(node.make_cq(64, group)) {
    rdmapmd_srq_init shared = node.srq_init(kWindow);
    srq = check(node.try_make(shared, group));
    rdmapmd_qp_init init = node.qp_init(srq);
    init.send_cq = sent;
    init.recv_cq = received;
    qp = check(node.try_make(init, group));
    for (uint32_t i = 0; i < kWindow; ++i) post_recv(srq, i);
    arm(srq, kWindow);
  }

  void step() {
    // Without RNR retry, a message may be sent only once its receive WR is posted.
    const uint32_t limit =
        std::min(kStreamed, (receiver != nullptr ? receiver->arrived.load() : completed) + kWindow);
    for (; posted < limit && posted - completed < kWindow; ++posted)
      post(qp, {.opcode = opcode, .imm_data = posted});
    for (ibv_wc wc{}; rdmapmd_poll_cq(sent, &wc, 1) == 1; ++completed)
      errors += wc.status != IBV_WC_SUCCESS ? 1 : 0;
    for (ibv_wc wc{}; rdmapmd_poll_cq(received, &wc, 1) == 1; ++arrived) {
      errors += wc.status != IBV_WC_SUCCESS || wc.imm_data != arrived ? 1 : 0;
      post_recv(srq, wc.wr_id);
    }
    for (rdmapmd_event event{}; rdmapmd_poll_events(group, &event, 1) == 1;)
      events.push_back({event.type, event.element.qp});
  }

  // `finished` is a barrier: each worker increments it at the end of each stage.
  void run(std::atomic<int>& finished, const std::function<void()>& pump) {
    const auto turn = [&] { step(), pump(); };
    const auto barrier = [&](int count) {
      ++finished, repeat_until(turn, [&] { return finished >= count; });
    };
    repeat_until(turn, [this] { return completed == kStreamed && arrived == kStreamed; });
    barrier(2);
    move_to(qp, IBV_QPS_ERR);
    repeat_until(turn, [this] { return events.size() >= 2; });
    barrier(4);
  }

  rdmapmd_group* group;
  rdmapmd_cq *sent, *received;
  rdmapmd_srq* srq;
  rdmapmd_qp* qp;
  ibv_wr_opcode opcode = IBV_WR_SEND_WITH_IMM;
  const Worker* receiver = nullptr;
  uint32_t posted = 0, completed = 0, errors = 0;
  std::atomic<uint32_t> arrived = 0;
  Events events;
};

class Lcores : public Conformance {};
RDMAPMD_FOR_EVERY_DRIVER(Lcores);

TEST_P(Lcores, DriveOneAdapterAtOnceAndEachGetsItsOwnEvents) {
  Worker first(a, a.group);
  Worker second(a, a.make_group());
  join(a, a, {first.qp, second.qp}, {.timeout = 18});
  if (!a.supports_send_op(IBV_QP_EX_WITH_SEND_WITH_IMM))
    first.opcode = second.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  if (!has(IBV_DEVICE_RC_RNR_NAK_GEN)) std::tie(first.receiver, second.receiver) = std::pair(&second, &first);
  std::atomic<int> finished = 0;
  std::function<void()> on_second = [&] { EXPECT_NO_THROW(second.run(finished, [] {})); };
  const auto call = [](void* job) { return (*static_cast<std::function<void()>*>(job))(), 0; };
  ASSERT_EQ(rte_eal_remote_launch(call, &on_second, 1), 0);
  EXPECT_NO_THROW(first.run(finished, [this] { fabric->pump(); }));
  rte_eal_wait_lcore(1);

  for (const Worker* worker : {&first, &second}) {
    EXPECT_EQ(worker->errors, 0U);
    EXPECT_EQ(worker->events, (Events{{IBV_EVENT_SRQ_LIMIT_REACHED, worker->srq},
                                      {IBV_EVENT_QP_LAST_WQE_REACHED, worker->qp}}));
  }
}

}  // namespace

}  // namespace rdmapmd::test
