// XRC across processes, some of which are stopped or killed.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <list>

#include "support/file.h"
#include "support/forked.h"
#include "support/sleeping.h"

namespace rdmapmd::test {

namespace {

// The test process is the initiator, and has an XRC SRQ too. Its children own the other SRQs, or create the
// target QP.
class XrcProcesses : public testing::Test {
 protected:
  static constexpr uint32_t kSize = 4096;

  // Forks a child that opens the XRCD and runs `work`. Returns the number, such as an SRQN or QPN, that
  // `work` reports through its callback.
  uint32_t start(
      const std::function<bool(Node&, rdmapmd_xrcd*, const std::function<void(uint32_t)>&)>& work) {
    std::array<int, 2> ends{};
    checked(pipe(ends.data()), "make a pipe");
    const File in(ends[0], "read");
    {
      const File out(ends[1], "write");
      children.emplace_back([&] {
        Node own(devargs);
        return work(own, check(own.try_xrcd(file, 0)),
                    [&](uint32_t number) { checked(write(out, &number, sizeof number), "tell"); });
      });
    }
    uint32_t number = 0;
    if (read(in, &number, sizeof number) != sizeof number)
      throw std::runtime_error("the child reported no number");
    return number;
  }

  // Forks a child with an SRQ, and returns the SRQN. The child succeeds after `count` messages whose
  // immediate data counts up from 0.
  uint32_t start_receiver(uint32_t count, size_t size = kSize) {
    return start([=](Node& own, rdmapmd_xrcd* domain, const auto& report) {
      rdmapmd_srq* own_srq = own.make_xrc_srq(own.xrc_srq_init(domain, own.cq));
      const Buffer& buffer = own.make_buffer(size);
      for (int i = 0; i < 32; ++i) post_recv(own_srq, 0, {buffer.all()});
      report(number_of(own_srq));
      for (uint32_t i = 0; i < count; ++i) {
        if (const ibv_wc wc = next_completion(own); wc.status != IBV_WC_SUCCESS || wc.imm_data != i)
          return false;
        post_recv(own_srq, 0, {buffer.all()});
      }
      return true;
    });
  }

  // Forks a child that creates a target QP for `initiator` and holds its only handle. Returns the QPN.
  uint32_t start_creator(rdmapmd_qp* initiator) {
    const uint32_t peer = rdmapmd_qp_num(initiator);
    const uint32_t number = start([=](Node& own, rdmapmd_xrcd* domain, const auto& report) {
      rdmapmd_qp* target = own.make_xrc_target(domain);
      bring_up(target, kQpParams.attributes(own.gid(), peer));
      report(rdmapmd_qp_num(target));
      return pause() == 0;
    });
    bring_up(initiator, kQpParams.attributes(node.gid(), number));
    return number;
  }

  rdmapmd_qp* connect(const QpParams& params = kQpParams) {
    rdmapmd_qp* initiator = node.make_xrc_initiator();
    rdmapmd_qp* target = node.make_xrc_target(xrcd);
    bring_up(initiator, params.attributes(node.gid(), rdmapmd_qp_num(target)));
    bring_up(target, params.attributes(node.gid(), rdmapmd_qp_num(initiator)));
    return initiator;
  }

  SendWr message(uint32_t to, uint32_t count = 0, uint32_t size = 8) {
    return {.opcode = IBV_WR_SEND_WITH_IMM, .sg_list = {bytes.sge(0, size)}, .imm_data = count, .srq = to};
  }

  ibv_wc_status send(rdmapmd_qp* initiator, uint32_t to, uint32_t count = 0) {
    post(initiator, message(to, count));
    return next_completion(node).status;
  }

  static constexpr QpParams kQpParams{.timeout = 15, .retry_cnt = 4};
  const std::string devargs = fmt::format("shm,name=xrc{}", getpid());
  const File file{memfd_create("domain", 0), "make a file"};
  Node node{devargs};
  rdmapmd_xrcd* xrcd = check(node.try_xrcd(file));
  rdmapmd_cq* cq = node.make_cq(64);
  rdmapmd_srq* srq = node.make_xrc_srq(node.xrc_srq_init(xrcd, cq));
  Buffer& bytes = node.make_buffer(kSize);
  std::list<Forked> children;
};

// With no ACK timeout and no retries, the test fails if any packet is lost or NAKed as out of sequence.
TEST_F(XrcProcesses, OneConnectionStreamsToThreeInOrder) {
  constexpr uint32_t kEach = 3000;
  const std::array numbers{start_receiver(kEach), start_receiver(kEach), start_receiver(kEach)};
  rdmapmd_qp* initiator = connect({.retry_cnt = 0});
  std::array<uint32_t, 3> sent{};
  std::mt19937 random(1);
  uint32_t completed = 0;
  for (uint32_t posted = 0; posted < 3 * kEach;) {
    const size_t to = random() % 3;
    if (sent[to] == kEach) continue;
    post(initiator, message(numbers[to], sent[to]++, random() % 2 == 0 ? 8 : kSize));
    for (++posted; posted - completed > 100; ++completed)
      ASSERT_EQ(next_completion(node).status, IBV_WC_SUCCESS);
  }
  for (; completed < 3 * kEach; ++completed) ASSERT_EQ(next_completion(node).status, IBV_WC_SUCCESS);
  for (Forked& child : children) EXPECT_TRUE(child.succeeds());
}

// A device that is not polled looks like a stopped process.
TEST_F(XrcProcesses, ConnectionWaitsForThePausedSrqOfItsOldestRequest) {
  Node paused(devargs);
  rdmapmd_srq* late = paused.make_xrc_srq(paused.xrc_srq_init(check(paused.try_xrcd(file, 0)), paused.cq));
  post_recv(late, 0, {paused.make_buffer(kSize).all()});
  post_recv(srq, 0, {bytes.all()});
  rdmapmd_qp* initiator = connect({.timeout = 10, .retry_cnt = 2});
  post(initiator, message(number_of(late)));
  post(initiator, message(number_of(srq)));
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(150);
  poll_until(node, [&] { return std::chrono::steady_clock::now() >= end; });
  for (int i = 0; i < 2; ++i) {
    ibv_wc wc{};
    repeat_until([&] { paused.progress(), node.progress(); },
                 [&] { return rdmapmd_poll_cq(node.cq, &wc, 1) == 1; });
    EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
  }
}

TEST_F(XrcProcesses, TargetOutlivesItsKilledCreatorWhileAnotherHoldsIt) {
  rdmapmd_qp* initiator = node.make_xrc_initiator();
  const uint32_t number = start_creator(initiator);
  Forked& creator = children.back();
  const uint32_t receiver = start_receiver(2);
  creator.send(SIGSTOP);
  EXPECT_EQ(send(initiator, receiver, 0), IBV_WC_SUCCESS);
  check(node.try_open_qp(xrcd, number));
  creator.send(SIGKILL);
  EXPECT_EQ(state_of(check(node.try_open_qp(xrcd, number))), IBV_QPS_RTS);
  EXPECT_EQ(send(initiator, receiver, 1), IBV_WC_SUCCESS);
  EXPECT_TRUE(children.back().succeeds());
}

TEST_F(XrcProcesses, TargetEndsWithItsOnlyHolderAndFlushesTheWqeThatItHeld) {
  rdmapmd_qp* initiator = node.make_xrc_initiator();
  const uint32_t number = start_creator(initiator);
  const Buffer& large = node.make_buffer(8 << 20);
  post_recv(srq, 1, {large.all()});
  post_recv(srq, 2, {large.all()});
  post(initiator, {.sg_list = {large.all()}, .srq = number_of(srq)});
  poll_until(node, [&] { return node.xstat("rx_frames") > 0; });
  children.back().send(SIGKILL);
  EXPECT_EQ(errno_of(node.try_open_qp(xrcd, number)), EINVAL);
  EXPECT_EQ(next_completion(node).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(send(connect(), number_of(srq)), IBV_WC_SUCCESS);
  std::array<ibv_wc, 3> found{};
  ASSERT_EQ(rdmapmd_poll_cq(cq, found.data(), 3), 2);
  EXPECT_EQ(std::tuple(found[0].wr_id, found[0].status), std::tuple(1, IBV_WC_WR_FLUSH_ERR));
  EXPECT_EQ(std::tuple(found[1].wr_id, found[1].status), std::tuple(2, IBV_WC_SUCCESS));
}

TEST_F(XrcProcesses, OwnerOfAnSrqThatIsKilledInMidMessageFailsOnlyThatConnection) {
  constexpr size_t kLarge = 8 << 20;
  const uint32_t victim = start_receiver(1, kLarge);
  rdmapmd_qp* failing = connect();
  post_recv(srq, 1, {bytes.all()});
  post(failing, {.sg_list = {node.make_buffer(kLarge).all()}, .srq = victim});
  post(failing, message(number_of(srq)));
  poll_until(node, [&] { return node.xstat("rx_frames") > 0; });
  children.back().send(SIGKILL);
  EXPECT_EQ(next_completion(node).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(next_completion(node).status, IBV_WC_WR_FLUSH_ERR);
  rdmapmd_qp* other = connect();
  EXPECT_EQ(send(other, number_of(srq)), IBV_WC_SUCCESS);
  EXPECT_EQ(send(other, victim), IBV_WC_REM_INV_REQ_ERR);
  std::array<ibv_wc, 2> found{};
  ASSERT_EQ(rdmapmd_poll_cq(cq, found.data(), 2), 1);
  EXPECT_EQ(std::tuple(found[0].wr_id, found[0].status), std::tuple(1, IBV_WC_SUCCESS));
}

TEST_F(XrcProcesses, StoppedSrqOwnerBlocksOnlyLaterMessagesOfTheSameConnection) {
  const uint32_t stopped = start_receiver(1);
  rdmapmd_qp* stalled = connect({.retry_cnt = 0});
  children.back().send(SIGSTOP);
  post_recv(srq, 1, {bytes.all()});
  post_recv(srq, 2, {bytes.all()});
  post(stalled, message(stopped));
  post(stalled, message(number_of(srq), 2));
  EXPECT_EQ(send(connect(), number_of(srq), 1), IBV_WC_SUCCESS);
  children.back().resume();
  for (uint32_t count = 1; count <= 2; ++count) {
    EXPECT_EQ(next_completion(node).status, IBV_WC_SUCCESS);
    ibv_wc wc{};
    poll_until(node, [&] { return rdmapmd_poll_cq(cq, &wc, 1) == 1; });
    EXPECT_EQ(wc.imm_data, count);
  }
}

TEST_F(XrcProcesses, XrcdEndsWhenItsLastHolderIsKilled) {
  start([](Node&, rdmapmd_xrcd*, const auto& report) { return report(0), pause() == 0; });
  check(node.destroy(srq));
  check(node.destroy(xrcd));
  EXPECT_EQ(errno_of(node.try_xrcd(file, O_CREAT | O_EXCL)), EEXIST);
  children.back().send(SIGKILL);
  EXPECT_EQ(errno_of(node.try_xrcd(file, 0)), ENOENT);
}

TEST_F(XrcProcesses, ChildCannotDestroyItsParentsObjects) {
  rdmapmd_qp* target = node.make_xrc_target(xrcd);
  EXPECT_TRUE(Forked([&] {
                return node.destroy(target) == 0 && node.destroy(srq) == 0 && node.destroy(xrcd) == 0;
              }).succeeds());
  EXPECT_NE(node.try_open_qp(check(node.try_xrcd(file, 0)), rdmapmd_qp_num(target)), nullptr);
}

}  // namespace

}  // namespace rdmapmd::test
