// The events of librdmacm: which channel has them, and which calls wait for their acknowledgement.
#include <fcntl.h>

#include <future>

#include "facade/cm.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

class CmEvents : public CmIds {
 protected:
  static void expect_to_wait_for(rdma_cm_event* event, const std::function<int()>& call) {
    auto result = std::async(std::launch::async, call);
    EXPECT_EQ(result.wait_for(30ms), std::future_status::timeout);
    check_ok(rdma_ack_cm_event(event));
    EXPECT_EQ(result.get(), 0);
  }

  rdma_cm_id* make_resolving() {
    rdma_cm_id* id = make_id(client_channel);
    check_ok(rdma_resolve_addr(id, nullptr, SocketAddress(own_ip(), 1).get(), kTimeoutMs));
    return id;
  }

  SocketAddress group{"239.1.2.3"};
};

TEST_F(CmEvents, TheNewIdOfASynchronousListenerOutlivesIt) {
  rdma_cm_id* listener = make_listener(nullptr);
  start_connect(listener);
  rdma_cm_id* server = with_qp(get_request(listener->channel));
  ASSERT_NE(server->channel, listener->channel);
  destroy(listener);
  auto accepted = std::async(std::launch::async, rdma_accept, server, nullptr);
  expect_event(client_channel, RDMA_CM_EVENT_ESTABLISHED);
  ASSERT_EQ(accepted.get(), 0);
  EXPECT_EQ(non_null(server->event)->event, RDMA_CM_EVENT_ESTABLISHED);
}

TEST_F(CmEvents, GetRequestLeavesTheEventWithTheNewId) {
  rdma_cm_id* listener = make_listener(nullptr, RDMA_PS_UDP);
  rdma_conn_param param{.private_data = "hello", .private_data_len = 6};
  start_connect(listener, &param);
  rdma_cm_id* server = nullptr;
  check_ok(rdma_get_request(listener, &server));
  keep(server);
  EXPECT_EQ(listener->event, nullptr);
  EXPECT_EQ(non_null(server->event)->listen_id, listener);
  EXPECT_STREQ(static_cast<const char*>(server->event->param.ud.private_data), "hello");
  check_ok(rdma_accept(with_qp(server), nullptr));
  EXPECT_EQ(expect_event(client_channel, RDMA_CM_EVENT_ESTABLISHED).param.ud.qp_num, server->qp->qp_num);
}

TEST_F(CmEvents, AcceptingAUdRequestAcknowledgesIt) {
  rdma_cm_id* listener = make_listener(nullptr, RDMA_PS_UDP);
  start_connect(listener);
  rdma_cm_id* server = nullptr;
  check_ok(rdma_get_request(listener, &server));
  check_ok(rdma_accept(with_qp(keep(server)), nullptr));
  EXPECT_EQ(server->event, nullptr);
}

TEST_F(CmEvents, GetRequestLeavesTheEventWithTheListenerIfItFails) {
  SocketAddress own(own_ip());
  rdma_addrinfo info{.ai_flags = RAI_PASSIVE,
                     .ai_qp_type = IBV_QPT_RC,
                     .ai_port_space = RDMA_PS_TCP,
                     .ai_src_len = sizeof(sockaddr_in),
                     .ai_src_addr = own.get()};
  ibv_qp_init_attr too_many_sges{.cap = {1, 1, 10'000, 1}};
  rdma_cm_id* listener = nullptr;
  check_ok(rdma_create_ep(&listener, &info, nullptr, &too_many_sges));
  check_ok(rdma_listen(keep(listener), 0));
  start_connect(listener);
  rdma_cm_id* server = nullptr;
  EXPECT_EQ(errno_if_failed(rdma_get_request(listener, &server)), EINVAL);
  check_ok(rdma_reject(keep(non_null(listener->event)->id), nullptr, 0));
  expect_event(client_channel, RDMA_CM_EVENT_REJECTED);
}

TEST_F(CmEvents, ARequestWhoseClientGaveUpGetsNoEventAndCannotBeAccepted) {
  rdma_cm_id* listener = make_listener(server_channel);
  rdma_cm_id* client = start_connect(listener);
  rdma_cm_id* server = with_qp(get_request(server_channel));
  destroy(client);
  start_connect(listener);
  establish();
  EXPECT_FALSE(becomes_readable(server_channel->fd, 0));
  EXPECT_EQ(errno_if_failed(rdma_accept(server, nullptr)), EINVAL);
}

TEST_F(CmEvents, DestroyIdWaitsForEventsToBeAcknowledged) {
  rdma_cm_id* id = release(make_resolving());
  expect_to_wait_for(get_event(client_channel), [id] { return rdma_destroy_id(id); });
}

TEST_F(CmEvents, MigrateIdWaitsForEventsToBeAcknowledged) {
  rdma_cm_id* id = make_resolving();
  expect_to_wait_for(get_event(client_channel), [&] { return rdma_migrate_id(id, server_channel); });
  EXPECT_EQ(id->channel, server_channel);
}

TEST_F(CmEvents, LeaveMulticastWaitsForTheJoinEventToBeAcknowledged) {
  rdma_cm_id* id = with_qp(make_bound(client_channel, RDMA_PS_UDP));
  check_ok(rdma_join_multicast(id, group.get(), this));
  rdma_cm_event* joined = get_event(client_channel);
  EXPECT_EQ(joined->event, RDMA_CM_EVENT_MULTICAST_JOIN);
  EXPECT_EQ(joined->param.ud.private_data, this);
  expect_to_wait_for(joined, [&] { return rdma_leave_multicast(id, group.get()); });
}

TEST_F(CmEvents, LeaveMulticastCancelsAnUnreadJoinEvent) {
  RDMAPMD_SKIP_IF_EMULATED("there is no preadv2() to take an event back");
  rdma_cm_id* id = make_bound(client_channel, RDMA_PS_UDP);
  for (const uint32_t flags : {RDMA_MC_JOIN_FLAG_FULLMEMBER, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER}) {
    rdma_cm_join_mc_attr_ex attr{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, flags,
                                 group.get()};
    check_ok(rdma_join_multicast_ex(id, &attr, nullptr));
    ASSERT_TRUE(becomes_readable(client_channel->fd));
    check_ok(rdma_leave_multicast(id, group.get()));
    EXPECT_FALSE(becomes_readable(client_channel->fd, 0));
    EXPECT_EQ(errno_if_failed(rdma_leave_multicast(id, group.get())), EADDRNOTAVAIL);
    attr.comp_mask |= RDMA_CM_JOIN_MC_ATTR_RESERVED;
    EXPECT_EQ(errno_if_failed(rdma_join_multicast_ex(id, &attr, nullptr)), ENOTSUP);
  }
}

TEST_F(CmEvents, QueuedRequestsMigrateWithTheirListener) {
  RDMAPMD_SKIP_IF_EMULATED("there is no preadv2() to take an event back");
  rdma_event_channel* first = non_null(rdma_create_event_channel());
  rdma_cm_id* listener = make_listener(first);
  start_connect(listener);
  ASSERT_TRUE(becomes_readable(first->fd));
  check_ok(rdma_migrate_id(listener, server_channel));
  EXPECT_FALSE(becomes_readable(first->fd, 0));
  rdma_cm_id* server = get_request(server_channel);
  EXPECT_EQ(server->channel, server_channel);
  destroy(server);
  rdma_destroy_event_channel(first);
}

TEST_F(CmEvents, DestroyingAListenerRejectsItsQueuedRequests) {
  RDMAPMD_SKIP_IF_EMULATED("there is no preadv2() to take an event back");
  rdma_cm_id* listener = make_listener(server_channel);
  start_connect(listener);
  ASSERT_TRUE(becomes_readable(server_channel->fd));
  destroy(listener);
  EXPECT_FALSE(becomes_readable(server_channel->fd, 0));
  expect_event(client_channel, RDMA_CM_EVENT_REJECTED);
}

// The id cannot be destroyed after its channel, so the test leaks it.
TEST_F(CmEvents, DestroyingAChannelDisconnectsTheIdsLeftOnIt) {
  release(start_connect(make_listener(server_channel)));
  establish();
  rdma_destroy_event_channel(std::exchange(client_channel, non_null(rdma_create_event_channel())));
  expect_event(server_channel, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(CmEvents, APendingCancellationDoesNotInterruptADestroyCall) {
  rdma_cm_id* id = release(with_qp(make_bound(nullptr)));
  SocketAddress address(own_ip(), rdma_get_src_port(id));
  rdma_event_channel* events = non_null(rdma_create_event_channel());
  bool finished = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    rdma_destroy_ep(id);
    rdma_destroy_event_channel(events);
    finished = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  }).join();
  EXPECT_TRUE(finished);
  check_ok(rdma_bind_addr(make_id(server_channel), address.get()));
}

// If each destroy scanned the channel's events, it would take 16 times as long among 8,000 ids as among 500.
TEST_F(CmEvents, DestroyIdIsNotSlowedByTheEventsOfOtherIds) {
  const auto destroy_time_per_id = [this](int count) {
    SocketAddress peer(own_ip(), 1);
    std::vector<rdma_cm_id*> all(static_cast<size_t>(count));
    for (rdma_cm_id*& id : all) {
      check_ok(rdma_create_id(client_channel, &id, nullptr, RDMA_PS_TCP));
      check_ok(rdma_resolve_addr(id, nullptr, peer.get(), kTimeoutMs));
    }
    const clock_t start = clock();
    for (; !all.empty(); all.pop_back()) check_ok(rdma_destroy_id(all.back()));
    return static_cast<double>(clock() - start) / count;
  };
  const double among_few = destroy_time_per_id(500);
  EXPECT_LT(destroy_time_per_id(8000), 4 * among_few);
}

TEST_F(CmEvents, TheBacklogLimitsQueuedRequests) {
  rdma_cm_id* listener = make_bound(server_channel);
  check_ok(rdma_listen(listener, 2));
  for (int i = 0; i < 3; ++i) start_connect(listener);
  // Requests arrive in order, so once a later request reaches another listener, the third has arrived too.
  rdma_event_channel* others = non_null(rdma_create_event_channel());
  rdma_cm_id* other = make_listener(others);
  start_connect(other);
  ASSERT_TRUE(becomes_readable(others->fd));

  check_ok(fcntl(server_channel->fd, F_SETFL, O_NONBLOCK));
  int waiting = 0;
  for (rdma_cm_event* event = nullptr; rdma_get_cm_event(server_channel, &event) == 0; ++waiting) {
    keep(event->id);
    check_ok(rdma_ack_cm_event(event));
  }
  EXPECT_EQ(waiting, 2);
  get_request(server_channel);  // the third client retransmits its REQ
  destroy(other);
  rdma_destroy_event_channel(others);
}

}  // namespace
}  // namespace rdmapmd::test
