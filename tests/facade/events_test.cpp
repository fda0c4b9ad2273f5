// Completion, asynchronous and CM events: their file descriptors, and their delivery while the program makes
// no call.
#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>
#include <future>

#include "facade/verbs.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

class Events : public Verbs {};

TEST_F(Events, ACompletionOnAnArmedCqMakesTheChannelReadable) {
  ibv_qp* qp = make_loopback_qp(cq);
  ibv_cq* woken = nullptr;
  void* its_context = nullptr;
  check_ok(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
  for (int i = 0; i < 100; ++i) {
    check_ok(ibv_req_notify_cq(cq, 0));
    ASSERT_EQ(ibv_get_cq_event(channel, &woken, &its_context), -1);
    ASSERT_EQ(errno, EAGAIN);
    check_ok(post(qp));
    ASSERT_TRUE(becomes_readable(channel->fd));
    check_ok(ibv_get_cq_event(channel, &woken, &its_context));
    ibv_ack_cq_events(woken, 1);
    ASSERT_EQ(next_completion(woken).status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(its_context, this);
}

// A peer that is preempted just before it signals the channel may signal it after the event has been read.
TEST_F(Events, ALateSignalDoesNotBlockAnEventLoop) {
  sockaddr_storage address{};
  socklen_t address_size = sizeof address;
  if (getsockname(channel->fd, reinterpret_cast<sockaddr*>(&address), &address_size) != 0)
    GTEST_SKIP() << "peers cannot signal this device's channels";
  ibv_qp* qp = make_loopback_qp(cq);
  check_ok(ibv_req_notify_cq(cq, 0));
  check_ok(post(qp));
  ASSERT_TRUE(becomes_readable(channel->fd));
  uint32_t signal = 0;
  ASSERT_EQ(recv(channel->fd, &signal, sizeof signal, MSG_PEEK), sizeof signal);
  ibv_cq* woken = nullptr;
  void* its_context = nullptr;
  check_ok(ibv_get_cq_event(channel, &woken, &its_context));
  ibv_ack_cq_events(woken, 1);

  ASSERT_EQ(
      sendto(channel->fd, &signal, sizeof signal, 0, reinterpret_cast<sockaddr*>(&address), address_size),
      sizeof signal);
  ASSERT_TRUE(becomes_readable(channel->fd));
  check_ok(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
  ASSERT_EQ(ibv_get_cq_event(channel, &woken, &its_context), 0);
  ibv_ack_cq_events(woken, 1);
  EXPECT_FALSE(becomes_readable(channel->fd, 0));
}

TEST_F(Events, DestroySrqWaitsForItsAsyncEventToBeAcknowledged) {
  ibv_srq_init_attr init{.attr = {4, 1}};
  ibv_srq* srq = non_null(ibv_create_srq(pd, &init));
  ibv_recv_wr receive{};
  ibv_recv_wr* bad_wr = nullptr;
  check_ok(ibv_post_srq_recv(srq, &receive, &bad_wr));
  init.attr.srq_limit = 1;
  check_ok(ibv_modify_srq(srq, &init.attr, IBV_SRQ_LIMIT));
  ibv_qp* qp = make_loopback_qp(cq, srq);
  check_ok(post(qp, IBV_WR_SEND));

  ASSERT_TRUE(becomes_readable(context->async_fd));
  ibv_async_event event{};
  check_ok(ibv_get_async_event(context, &event));
  EXPECT_EQ(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
  EXPECT_EQ(event.element.srq, srq);
  check_ok(ibv_destroy_qp(qp));
  auto destroyed = std::async(std::launch::async, ibv_destroy_srq, srq);
  EXPECT_EQ(destroyed.wait_for(50ms), std::future_status::timeout);
  ibv_ack_async_event(&event);
  EXPECT_EQ(destroyed.get(), 0);
}

TEST_F(Events, DestroyCqDiscardsItsUnreadEvents) {
  RDMAPMD_SKIP_IF_EMULATED("there is no preadv2() to take an event back");
  ibv_qp* qp = make_loopback_qp(cq);
  check_ok(ibv_req_notify_cq(cq, 0));
  check_ok(post(qp));
  ASSERT_TRUE(becomes_readable(channel->fd));
  check_ok(ibv_destroy_qp(qp));
  check_ok(ibv_destroy_cq(cq));
  EXPECT_FALSE(becomes_readable(channel->fd, 0));
}

TEST_F(Events, NoSignalGoesToTheProgressThread) {
  sigset_t user{};
  sigaddset(&user, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &user, nullptr);
  kill(getpid(), SIGUSR1);
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(sigwaitinfo(&user, nullptr), SIGUSR1);
}

TEST_F(Events, AnUnreachableAddressGivesAddrError) {
  rdma_event_channel* events = non_null(rdma_create_event_channel());
  rdma_cm_id* id = nullptr;
  check_ok(rdma_create_id(events, &id, nullptr, RDMA_PS_TCP));
  EXPECT_FALSE(becomes_readable(events->fd, 0));
  sockaddr_in far{AF_INET, htons(1), {htonl(0xcb007109)}};
  check_ok(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&far), 1000));
  ASSERT_TRUE(becomes_readable(events->fd));
  rdma_cm_event* event = nullptr;
  check_ok(rdma_get_cm_event(events, &event));
  EXPECT_EQ(event->event, RDMA_CM_EVENT_ADDR_ERROR);
  check_ok(rdma_ack_cm_event(event));
  check_ok(rdma_destroy_id(id));
  rdma_destroy_event_channel(events);
}

TEST_F(Events, GetCmEventOnADestroyedChannelFails) {
  rdma_event_channel* events = non_null(rdma_create_event_channel());
  rdma_destroy_event_channel(events);
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(rdma_get_cm_event(events, &event), -1);
  EXPECT_EQ(errno, EINVAL);
}

}  // namespace
}  // namespace rdmapmd::test
