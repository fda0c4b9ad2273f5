// Direct transfers between two devices of one process. Node b is polled only where a test says so, and
// otherwise looks like a process that is stopped.
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "support/forked.h"
#include "support/require.h"
#include "support/sleeping.h"

namespace rdmapmd::test {
namespace {

// Makes process_vm_readv and process_vm_writev fail in this process, as Yama or a container's seccomp filter
// would.
void forbid_direct_transfers() {
  std::array<sock_filter, 5> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)}};
  const sock_fprog filter{code.size(), code.data()};
  require(
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0,
      "a seccomp filter can be set");
}

class Direct : public testing::Test, protected TwoNodes {
 protected:
  Direct() : TwoNodes(make_shm_fabric()) {}

  // Runs a WR without polling node b.
  ibv_wc_status run_alone(const SendWr& request) {
    post(pair.a, request);
    return next_completion(a).status;
  }
  static SendWr write(const Buffer& source, Remote target) {
    return {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {source.all()}, .remote = target};
  }
  // Polls node b until it counts as busy-polling, so that small requests go through its ring.
  void poll_b_busily() {
    const uint64_t before = a.xstat("direct_writes");
    do {
      for (int i = 0; i < 100; ++i) rdmapmd_progress(b.group);
      const uint64_t direct = a.xstat("direct_writes");
      post(pair.a, {.opcode = IBV_WR_RDMA_WRITE});
      const bool went_by_ring = a.xstat("direct_writes") == direct;
      for (ibv_wc wc{}; rdmapmd_poll_cq(a.cq, &wc, 1) == 0;) b.progress();
      for (int i = 0; i < 100; ++i) rdmapmd_progress(b.group);
      if (went_by_ring) return;
    } while (a.xstat("direct_writes") - before < 1000);
    GTEST_SKIP() << "this build polls too slowly to count as polling";
  }

  Pair pair = connect({.retry_cnt = 0});
  Buffer& from = a.make_buffer(64);
  Buffer& to = b.make_buffer(64);
};

TEST_F(Direct, WritesAndReadsNeedNoTarget) {
  for (const size_t size : {0U, 1U, 64U, 5000U, (5U << 20) + 3}) {
    const Buffer &source = a.make_buffer(size + 1), &target = b.make_buffer(size + 1),
                 &copy = a.make_buffer(size + 1);
    const uint8_t after = target.bytes.back();
    const auto halves = [size](const Buffer& buffer) {
      return std::vector{buffer.sge(0, size / 2), buffer.sge(size / 2, size - size / 2)};
    };
    ASSERT_EQ(run_alone({.opcode = IBV_WR_RDMA_WRITE, .sg_list = halves(source), .remote = target.at(0)}),
              IBV_WC_SUCCESS);
    ASSERT_EQ(run_alone({.opcode = IBV_WR_RDMA_READ, .sg_list = halves(copy), .remote = target.at(0)}),
              IBV_WC_SUCCESS);
    EXPECT_TRUE(target.slice(0, size) == source.slice(0, size) &&
                copy.slice(0, size) == source.slice(0, size))
        << size;
    EXPECT_EQ(target.bytes.back(), after);
  }
  EXPECT_EQ(attributes_of(pair.b).rq_psn, attributes_of(pair.a).sq_psn);
  for (const char* unit : {"frames", "bytes"}) {
    EXPECT_EQ(a.xstat(std::string("tx_") + unit), b.xstat(std::string("rx_") + unit));
    EXPECT_EQ(a.xstat(std::string("rx_") + unit), b.xstat(std::string("tx_") + unit));
  }
  EXPECT_GT(a.xstat("tx_bytes"), 5U << 20);
  post_recv(pair.b, 1);
  EXPECT_EQ(run(pair, {}), IBV_WC_SUCCESS);
}

TEST_F(Direct, ASendFollowsThemWithoutARetry) {
  for (uint64_t id = 0; id < 3; ++id) {
    ASSERT_EQ(run_alone(write(from, to.at(0))), IBV_WC_SUCCESS);
    post_recv(pair.b, id);
    ASSERT_EQ(run(pair, {}), IBV_WC_SUCCESS);
    ASSERT_EQ(outcomes(b.cq, 1), Outcomes{{id}});
  }
  EXPECT_EQ(a.xstat("tx_retransmits"), 0U);
}

TEST_F(Direct, AWriteThatTheTargetLeftInItsRingIsRecalledAndExecutedOnce) {
  poll_b_busily();
  if (IsSkipped()) return;
  ASSERT_EQ(run_alone(write(from, to.at(0))), IBV_WC_SUCCESS);
  EXPECT_EQ(to.bytes, from.bytes);
  std::ranges::fill(to.bytes, 0);
  settle();
  EXPECT_EQ(to.bytes, Bytes(64));
}

TEST_F(Direct, AStreamOfWritesOutlastsTheRingOfAStoppedTarget) {
  const Buffer& source = a.make_buffer(16 << 10);
  const Buffer& target = b.make_buffer(16 << 10);
  for (int round = 0; round < 20; ++round) {
    for (int i = 0; i < 32; ++i) post(pair.a, write(source, target.at(0)));
    for (int i = 0; i < 32; ++i) ASSERT_EQ(next_completion(a).status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(target.bytes, source.bytes);
}

TEST_F(Direct, AWriteGoesPastARingThatAnotherQpHasFilled) {
  const Pair other =
      connect({a.make_qp(a.qp_init(nullptr, IBV_QPT_UC)), b.make_qp(b.qp_init(nullptr, IBV_QPT_UC))},
              {.mtu = IBV_MTU_4096, .type = IBV_QPT_UC});
  post(other.a, {.sg_list = {a.make_buffer(4 << 20).all()}, .flags = 0});
  for (int i = 0; i < 3; ++i) EXPECT_EQ(run_alone(write(from, to.at(0))), IBV_WC_SUCCESS);
}

TEST_F(Direct, AWriteWaitsForAnEarlierSendButNotForItsAck) {
  const Bytes before = to.bytes;
  post_recv(pair.b, 1);
  post(pair.a, {.flags = 0});
  post(pair.a, write(from, to.at(0)));
  for (const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
       std::chrono::steady_clock::now() < end;)
    a.progress();
  EXPECT_EQ(to.bytes, before);
  EXPECT_EQ(completion(a.cq).status, IBV_WC_SUCCESS);

  post_recv(pair.b, 2);
  post(pair.a, {.flags = 0});
  b.progress();
  EXPECT_EQ(run_alone(write(from, to.at(0))), IBV_WC_SUCCESS);
}

TEST_F(Direct, ARightThatWasUsedEndsWhenItIsTakenAway) {
  Buffer& windowed = b.make_buffer(64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  ibv_mr* mr = nullptr;
  const auto register_it = [&] {
    mr = check(rdmapmd_reg_mr(b.pd, windowed.bytes.data(), 64, kAllAccess));
    return mr->rkey;
  };
  const auto run_on_b = [&](const SendWr& request) {
    post(pair.b, request);
    require(next_completion(b).status == IBV_WC_SUCCESS, "a local WR succeeds");
  };
  const auto bind = [&](ibv_mw* window, uint64_t length) {
    const uint32_t key = ibv_inc_rkey(window->rkey);
    run_on_b({.opcode = IBV_WR_BIND_MW,
              .bind = {window, key, {windowed.mr, windowed.address(0), length, IBV_ACCESS_REMOTE_WRITE}}});
    return key;
  };
  const auto expect_end = [&](const std::function<uint32_t()>& grant,
                              const std::function<void(uint32_t)>& take_away) {
    pair = connect();
    const uint32_t key = grant();
    ASSERT_EQ(run_alone(write(from, {windowed.address(0), key})), IBV_WC_SUCCESS);
    take_away(key);
    std::ranges::fill(windowed.bytes, 0);
    EXPECT_NE(run(pair, write(from, {windowed.address(0), key})), IBV_WC_SUCCESS);
    EXPECT_EQ(windowed.bytes, Bytes(64));
  };
  expect_end(register_it, [&](uint32_t) { check(rdmapmd_dereg_mr(mr)); });
  expect_end(register_it, [&](uint32_t) {
    rdmapmd_revoke_pages(mr, windowed.bytes.data(), 64);
    rdmapmd_quiesce(b.device);
  });
  check(rdmapmd_dereg_mr(mr));
  expect_end(register_it, [&](uint32_t) {
    const ibv_qp_attr no_access{.qp_state = IBV_QPS_RTS};
    check(rdmapmd_modify_qp(pair.b, &no_access, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS));
  });
  check(rdmapmd_dereg_mr(mr));
  ibv_mw *first = b.make_mw(IBV_MW_TYPE_1), *second = b.make_mw(IBV_MW_TYPE_2);
  expect_end([&] { return bind(first, 64); }, [&](uint32_t) { bind(first, 0); });
  expect_end([&] { return bind(second, 64); },
             [&](uint32_t key) { run_on_b({.opcode = IBV_WR_LOCAL_INV, .imm_data = key}); });
}

TEST_F(Direct, AQpThatHasFailedOrHasAnotherPeerIsNotWritten) {
  const Bytes before = to.bytes;
  rdmapmd_qp* third_qp = a.make_qp();
  bring_up(third_qp,
           QpParams{.psn = 0x8000, .timeout = 8, .retry_cnt = 0}.attributes(b.gid(), rdmapmd_qp_num(pair.b)));
  EXPECT_NE(run({third_qp}, write(from, to.at(0))), IBV_WC_SUCCESS);
  pair = connect({.timeout = 8, .retry_cnt = 0});
  move_to(pair.b, IBV_QPS_ERR);
  EXPECT_EQ(run(pair, write(from, to.at(0))), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(to.bytes, before);
}

TEST_F(Direct, ALongWriteThatWasBegunDirectlyCanEndInPacketsOrInAnError) {
  const Buffer& source = a.make_buffer(9 << 20);
  Buffer& target = b.make_buffer(9 << 20);
  const SendWr request{.opcode = IBV_WR_RDMA_WRITE,
                       .sg_list = {source.sge(0, 100), source.sge(100, (9 << 20) - 100)},
                       .remote = target.at(0)};
  post(pair.a, request);
  ASSERT_TRUE(target.slice(0, 4096) == source.slice(0, 4096) && target.bytes != source.bytes);
  check(rdmapmd_set_tap(b.group, [](void*, const void*, size_t) {}, nullptr));
  EXPECT_EQ(completion(a.cq).status, IBV_WC_SUCCESS);
  EXPECT_TRUE(target.bytes == source.bytes);

  check(rdmapmd_set_tap(b.group, nullptr, nullptr));
  post(pair.a, request);
  check(b.destroy(target.mr));
  EXPECT_EQ(completion(a.cq).status, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Direct, AQpInRtrLearnsThatItsConnectionIsEstablished) {
  pair = {a.make_qp(), b.make_qp()};
  bring_up(pair.a, QpParams{}.attributes(b.gid(), rdmapmd_qp_num(pair.b)));
  bring_up(pair.b, QpParams{}.attributes(a.gid(), rdmapmd_qp_num(pair.a)), IBV_QPS_RTR);
  ASSERT_EQ(run_alone(write(from, to.at(0))), IBV_WC_SUCCESS);
  settle();
  EXPECT_EQ(b.events(), (Events{{IBV_EVENT_COMM_EST, pair.b}}));
}

TEST_F(Direct, ALargeSendOrWriteWithImmediateDataIsCopiedOnce) {
  constexpr size_t kSize = (1 << 20) + 5;
  const Buffer &source = a.make_buffer(kSize), &received = b.make_buffer(kSize),
               &written = b.make_buffer(kSize);
  post_recv(pair.b, 1, {received.sge(0, 77), received.sge(77, kSize - 77)});
  post_recv(pair.b, 2);
  EXPECT_EQ(run(pair, {.sg_list = {source.all()}}), IBV_WC_SUCCESS);
  EXPECT_EQ(
      run(pair, {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .sg_list = {source.all()}, .remote = written.at(0)}),
      IBV_WC_SUCCESS);
  for (const ibv_wc& wc : completions(b.cq, 2)) EXPECT_EQ(wc.byte_len, kSize);
  EXPECT_TRUE(received.bytes == source.bytes && written.bytes == source.bytes);
  EXPECT_LT(a.xstat("tx_frames"), 10U);
  EXPECT_EQ(b.xstat("rx_bytes"), 2 * kSize);
}

TEST_F(Direct, AStreamOfMediumSendsKeepsOneReferenceInTheRing) {
  constexpr size_t kSize = 40'000, kMessages = 5;
  const Buffer &source = a.make_buffer(kMessages * kSize), &target = b.make_buffer(kMessages * kSize);
  for (size_t i = 0; i < kMessages; ++i) post_recv(pair.b, i, {target.sge(i * kSize, kSize)});
  for (size_t i = 0; i < kMessages; ++i) post(pair.a, {.sg_list = {source.sge(i * kSize, kSize)}});
  EXPECT_EQ(a.xstat("tx_by_reference"), 1U);
  EXPECT_EQ(outcomes(a.cq, kMessages), Outcomes(kMessages, {0}));
  EXPECT_EQ(outcomes(b.cq, kMessages), (Outcomes{{0}, {1}, {2}, {3}, {4}}));
  EXPECT_EQ(target.bytes, source.bytes);
  EXPECT_EQ(a.xstat("tx_retransmits"), 0U);
}

TEST_F(Direct, ALargeSendThatIsTooLongFailsAsUsualAndCostsNoRetry) {
  post_recv(pair.b, 1, {b.make_buffer(200'000).all()});
  EXPECT_EQ(run(pair, {.sg_list = {a.make_buffer(200'001).all()}}), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(completion(b.cq).status, IBV_WC_LOC_LEN_ERR);
}

TEST_F(Direct, TheBufferOfAFlushedSendIsNotRead) {
  const Buffer& received = b.make_buffer(200'000);
  const Bytes before = received.bytes;
  post_recv(pair.b, 1, {received.all()});
  post(pair.a, {.sg_list = {a.make_buffer(200'000).all()}});
  move_to(pair.a, IBV_QPS_ERR);
  EXPECT_EQ(completion(a.cq).status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(completions(b.cq, 0).empty() && received.bytes == before);
}

TEST(WhereTheKernelRefuses, TheRingsCarryEverythingWithoutARetry) {
  for (const bool before_connecting : {true, false}) {
    Forked child([=] {
      if (before_connecting) forbid_direct_transfers();
      TwoNodes nodes(make_shm_fabric());
      const Pair pair = nodes.connect({.retry_cnt = 0});
      if (!before_connecting) forbid_direct_transfers();
      for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND}) {
        const Buffer &local = nodes.a.make_buffer(1 << 20), &remote = nodes.b.make_buffer(1 << 20);
        if (opcode == IBV_WR_SEND) post_recv(pair.b, 0, {remote.all()});
        require(nodes.run(pair, {.opcode = opcode, .sg_list = {local.all()}, .remote = remote.at(0)}) ==
                        IBV_WC_SUCCESS &&
                    local.bytes == remote.bytes,
                "the message arrives");
      }
      return nodes.a.xstat("direct_writes") + nodes.a.xstat("direct_reads") == 0 &&
             (nodes.a.xstat("tx_retransmits") == 0 || !before_connecting);
    });
    EXPECT_TRUE(child.succeeds()) << before_connecting;
  }
}

TEST(TheDevargDirect, TurnsDirectTransfersOffInBothDirections) {
  const std::string devargs = "shm,name=test" + std::to_string(getpid());
  Node on(devargs), off(devargs + ",direct=0");
  const Pair pair{on.make_qp(), off.make_qp()};
  bring_up(pair.a, QpParams{}.attributes(on.gid(), rdmapmd_qp_num(pair.b)));
  bring_up(pair.b, QpParams{}.attributes(on.gid(), rdmapmd_qp_num(pair.a)));
  const Buffer &first = on.make_buffer(200'000), &second = off.make_buffer(200'000);
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {first.all()}, .remote = second.at(0)});
  post(pair.b, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {second.all()}, .remote = first.at(0)});
  for (const Node* node : {&on, &off})
    EXPECT_EQ(node->xstat("direct_writes") + node->xstat("tx_by_reference"), 0U);
  EXPECT_EQ(errno_of(rdmapmd_open((devargs + ",direct=2").c_str())), EINVAL);
}

}  // namespace
}  // namespace rdmapmd::test
