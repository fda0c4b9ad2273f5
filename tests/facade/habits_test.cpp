// What ordinary programs do, and the kernel's verbs forgive.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <future>

#include "facade/verbs.h"
#include "support/forked.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

class Habits : public Verbs {
 protected:
  Habits() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  ibv_qp* make_datagram_qp(ibv_pd* in, ibv_cq* with) {
    ibv_qp_init_attr init{.send_cq = with, .recv_cq = with, .cap = {16, 16, 1, 1}, .qp_type = IBV_QPT_UD};
    ibv_qp* qp = made(ibv_create_qp(in, &init));
    ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .qkey = kQkey, .port_num = 1};
    done(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
    attr.qp_state = IBV_QPS_RTR;
    done(ibv_modify_qp(qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_RTS;
    done(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
    return qp;
  }

  // Runs `work` on a thread whose cancellation is pending, and says whether it got to its end.
  static bool finishes_while_cancelled(const std::function<void()>& work) {
    bool finished = false;
    std::thread([&] {
      pthread_cancel(pthread_self());
      work();
      finished = true;
      pthread_testcancel();
    }).join();
    return finished;
  }

  static constexpr uint32_t kQkey = 0x11;
};

TEST_F(Habits, APostThatSucceedsLeavesBadWrAlone) {
  ibv_srq_init_attr init{.attr = {4, 1}};
  ibv_srq* srq = made(ibv_create_srq(pd, &init));
  ibv_qp* qp = make_loop(cq);
  ibv_recv_wr receive{};
  ibv_send_wr write{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  EXPECT_EQ(ibv_post_srq_recv(srq, &receive, nullptr), 0);
  EXPECT_EQ(ibv_post_recv(qp, &receive, nullptr), 0);
  EXPECT_EQ(ibv_post_send(qp, &write, nullptr), 0);
  EXPECT_EQ(next_completion(cq).status, IBV_WC_SUCCESS);
}

TEST_F(Habits, ClosingAContextTakesItsQpsOutOfTheirMulticastGroups) {
  ibv_ah_attr to_group = own_address();
  std::ranges::copy(std::array<uint8_t, 4>{239, 1, 2, 3}, &to_group.grh.dgid.raw[12]);
  // More than a group has room for, if they were left in it.
  ibv_device_attr limits{};
  done(ibv_query_device(context, &limits));
  for (int i = 0; i <= limits.max_mcast_qp_attach; ++i) {
    ibv_context* other = open();
    ibv_cq* its_cq = made(ibv_create_cq(other, 32, nullptr, nullptr, 0));
    ASSERT_EQ(ibv_attach_mcast(make_datagram_qp(made(ibv_alloc_pd(other)), its_cq), &to_group.grh.dgid, 0),
              0);
    done(ibv_close_device(other));
  }
  ibv_send_wr send{.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  send.wr.ud = {made(ibv_create_ah(pd, &to_group)), 0xffffff, kQkey};
  done(ibv_post_send(make_datagram_qp(pd, cq), &send, nullptr));
  EXPECT_EQ(next_completion(cq).status, IBV_WC_SUCCESS);
}

TEST_F(Habits, ObjectsOfTwoContextsDoNotMix) {
  ibv_context* other = open();
  ibv_cq* foreign = made(ibv_create_cq(other, 4, nullptr, nullptr, 0));
  ibv_qp_init_attr init{.send_cq = foreign, .recv_cq = foreign, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(ibv_create_qp(pd, &init), nullptr);
  done(ibv_close_device(other));
}

TEST_F(Habits, APendingCancellationLetsEveryCallEnd) {
  const auto open_and_close = [] {
    ibv_context* other = open();
    ibv_comp_channel* events = made(ibv_create_comp_channel(other));
    done(ibv_destroy_cq(made(ibv_create_cq(other, 4, nullptr, events, 0))));
    done(ibv_destroy_comp_channel(events));
    made(ibv_create_comp_channel(other));
    done(ibv_close_device(other));
  };
  EXPECT_TRUE(finishes_while_cancelled(open_and_close));
  // The last context takes the device with it.
  done(ibv_close_device(context));
  EXPECT_TRUE(finishes_while_cancelled(open_and_close));
  context = open();
}

TEST_F(Habits, AThreadThatWaitsForAnEventCanBeCancelled) {
  void* unused = nullptr;
  EXPECT_FALSE(finishes_while_cancelled([&] { ibv_get_cq_event(channel, &cq, &unused); }));
  EXPECT_EQ(ibv_destroy_cq(cq), 0);
}

TEST_F(Habits, TheDeviceIsOpenedWhileAnotherThreadClosesIt) {
  const auto one_at_a_time = [this] {
    done(ibv_close_device(context));
    const auto churn = [] {
      for (int i = 0; i < 100; ++i) done(ibv_close_device(open()));
    };
    auto other = std::async(std::launch::async, churn);
    churn();
    other.get();
    _exit(42);
  };
  EXPECT_EXIT(one_at_a_time(), testing::ExitedWithCode(42), "");
}

TEST_F(Habits, FilesThatTakeTheNumbersOfOurDescriptorsAreLeftAlone) {
  const auto daemonize = [this] {
    ibv_qp* qp = make_loop(cq);
    done(ibv_req_notify_cq(cq, 0));
    rdma_free_devices(made(rdma_get_devices(nullptr)));
    syscall(SYS_close_range, 3, ~0U, 0);
    std::array<int, 32> files{};
    for (int& file : files) done(ftruncate(file = memfd_create("data", 0), 1 << 20));

    // The old objects may refuse. The device must open anew, and work.
    post(qp);
    context = open();
    pd = made(ibv_alloc_pd(context));
    cq = made(ibv_create_cq(context, 16, nullptr, nullptr, 0));
    done(post(make_loop(cq)));
    const bool works = next_completion(cq).status == IBV_WC_SUCCESS;
    std::this_thread::sleep_for(20ms);
    Forked child(
        [&] { return std::ranges::all_of(files, [](int file) { return fcntl(file, F_GETFD) >= 0; }); });
    const auto untouched = [](int file) {
      struct stat status{};
      return fstat(file, &status) == 0 && status.st_blocks == 0 && lseek(file, 0, SEEK_CUR) == 0;
    };
    _exit(works && child.succeeds() && std::ranges::all_of(files, untouched) ? 42 : 1);
  };
  EXPECT_EXIT(daemonize(), testing::ExitedWithCode(42), "");
}

TEST_F(Habits, AFileThatTakesTheNumberOfAChannelGetsNoEvent) {
  const int file = memfd_create("data", 0);
  ASSERT_EQ(dup2(file, channel->fd), channel->fd);
  done(ibv_req_notify_cq(cq, 0));
  done(post(make_loop(cq)));
  EXPECT_EQ(next_completion(cq).status, IBV_WC_SUCCESS);
  EXPECT_EQ(lseek(file, 0, SEEK_END), 0);
  close(file);
}

TEST_F(Habits, AThreadThatRetriesAFullQueueLetsCompletionsCome) {
  constexpr int kCount = 2000;
  ibv_cq* roomy = made(ibv_create_cq(context, kCount, nullptr, channel, 0));
  ibv_qp* qp = make_loop(roomy);
  done(ibv_req_notify_cq(roomy, 0));
  auto completed = std::async(std::launch::async, [&] {
    int count = 0;
    for (void* unused = nullptr; count < kCount;) {
      done(ibv_get_cq_event(channel, &roomy, &unused));
      ibv_ack_cq_events(roomy, 1);
      done(ibv_req_notify_cq(roomy, 0));
      for (ibv_wc wc{}; ibv_poll_cq(roomy, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS;) ++count;
    }
    return count;
  });
  for (int posted = 0; posted < kCount;) posted += post(qp) == 0 ? 1 : 0;
  EXPECT_EQ(completed.get(), kCount);
}

TEST_F(Habits, ACallThatNeverPollsDoesNotStopPeersFromBeingAnswered) {
  ibv_qp* qp = make_loop(cq);
  for (int round = 0; round < 10; ++round) {
    ibv_port_attr port{};
    for (int i = 0; i < 1000; ++i) done(ibv_query_port(context, 1, &port));
    done(ibv_req_notify_cq(cq, 0) | post(qp));
    int calls = 0;
    for (; !becomes_readable(channel->fd, 0) && calls < 100'000; ++calls)
      done(ibv_query_port(context, 1, &port));
    ASSERT_LT(calls, 100'000);
    void* unused = nullptr;
    done(ibv_get_cq_event(channel, &cq, &unused));
    ibv_ack_cq_events(cq, 1);
  }
}

}  // namespace
}  // namespace rdmapmd::test
