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
    done(rdma_ack_cm_event(event));
    EXPECT_EQ(result.get(), 0);
  }

  rdma_cm_id* make_resolving() {
    rdma_cm_id* id = make_id(clients);
    done(rdma_resolve_addr(id, nullptr, SocketAddress(own_ip(), 1).get(), kPatienceMs));
    return id;
  }

  SocketAddress group{"239.1.2.3"};
};

TEST_F(CmEvents, ARequestFromASynchronousListenersChannelOutlivesIt) {
  rdma_cm_id* listener = make_listener(nullptr);
  send_request(listener);
  rdma_cm_id* server = with_qp(take_request(listener->channel));
  ASSERT_NE(server->channel, listener->channel);
  destroy(listener);
  auto accepted = std::async(std::launch::async, rdma_accept, server, nullptr);
  await(clients, RDMA_CM_EVENT_ESTABLISHED);
  ASSERT_EQ(accepted.get(), 0);
  EXPECT_EQ(made(server->event)->event, RDMA_CM_EVENT_ESTABLISHED);
}

TEST_F(CmEvents, GetRequestLeavesTheEventWithTheNewId) {
  rdma_cm_id* listener = make_listener(nullptr, RDMA_PS_UDP);
  rdma_conn_param terms{.private_data = "hello", .private_data_len = 6};
  send_request(listener, &terms);
  rdma_cm_id* server = nullptr;
  done(rdma_get_request(listener, &server));
  keep(server);
  EXPECT_EQ(listener->event, nullptr);
  EXPECT_EQ(made(server->event)->listen_id, listener);
  EXPECT_STREQ(static_cast<const char*>(server->event->param.ud.private_data), "hello");
  done(rdma_accept(with_qp(server), nullptr));
  EXPECT_EQ(await(clients, RDMA_CM_EVENT_ESTABLISHED).param.ud.qp_num, server->qp->qp_num);
}

TEST_F(CmEvents, AcceptingAUdRequestAcknowledgesIt) {
  rdma_cm_id* listener = make_listener(nullptr, RDMA_PS_UDP);
  send_request(listener);
  rdma_cm_id* server = nullptr;
  done(rdma_get_request(listener, &server));
  done(rdma_accept(with_qp(keep(server)), nullptr));
  EXPECT_EQ(server->event, nullptr);
}

TEST_F(CmEvents, GetRequestLeavesTheEventWithTheListenerIfItFails) {
  SocketAddress own(own_ip());
  rdma_addrinfo info{.ai_flags = RAI_PASSIVE,
                     .ai_qp_type = IBV_QPT_RC,
                     .ai_port_space = RDMA_PS_TCP,
                     .ai_src_len = sizeof(sockaddr_in),
                     .ai_src_addr = own.get()};
  ibv_qp_init_attr too_wide{.cap = {1, 1, 10'000, 1}};
  rdma_cm_id* listener = nullptr;
  done(rdma_create_ep(&listener, &info, nullptr, &too_wide));
  done(rdma_listen(keep(listener), 0));
  send_request(listener);
  rdma_cm_id* server = nullptr;
  EXPECT_EQ(failure(rdma_get_request(listener, &server)), EINVAL);
  done(rdma_reject(keep(made(listener->event)->id), nullptr, 0));
  await(clients, RDMA_CM_EVENT_REJECTED);
}

TEST_F(CmEvents, ARequestWhoseClientGaveUpHasNoneAndCannotBeAccepted) {
  rdma_cm_id* listener = make_listener(servers);
  rdma_cm_id* client = send_request(listener);
  rdma_cm_id* server = with_qp(take_request(servers));
  destroy(client);
  send_request(listener);
  establish();
  EXPECT_FALSE(becomes_readable(servers->fd, 0));
  EXPECT_EQ(failure(rdma_accept(server, nullptr)), EINVAL);
}

TEST_F(CmEvents, DestroyingAnIdWaitsForTheirAcknowledgement) {
  rdma_cm_id* id = release(make_resolving());
  expect_to_wait_for(take(clients), [id] { return rdma_destroy_id(id); });
}

TEST_F(CmEvents, MigratingAnIdWaitsForTheirAcknowledgement) {
  rdma_cm_id* id = make_resolving();
  expect_to_wait_for(take(clients), [&] { return rdma_migrate_id(id, servers); });
  EXPECT_EQ(id->channel, servers);
}

TEST_F(CmEvents, LeavingAGroupWaitsForTheirAcknowledgement) {
  rdma_cm_id* id = with_qp(make_bound(clients, RDMA_PS_UDP));
  done(rdma_join_multicast(id, group.get(), this));
  rdma_cm_event* joined = take(clients);
  EXPECT_EQ(joined->event, RDMA_CM_EVENT_MULTICAST_JOIN);
  EXPECT_EQ(joined->param.ud.private_data, this);
  expect_to_wait_for(joined, [&] { return rdma_leave_multicast(id, group.get()); });
}

TEST_F(CmEvents, LeavingAGroupCancelsAJoinThatWasNotSeen) {
  rdma_cm_id* id = make_bound(clients, RDMA_PS_UDP);
  for (const uint32_t flags : {RDMA_MC_JOIN_FLAG_FULLMEMBER, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER}) {
    rdma_cm_join_mc_attr_ex attr{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, flags,
                                 group.get()};
    done(rdma_join_multicast_ex(id, &attr, nullptr));
    ASSERT_TRUE(becomes_readable(clients->fd));
    done(rdma_leave_multicast(id, group.get()));
    EXPECT_FALSE(becomes_readable(clients->fd, 0));
    EXPECT_EQ(failure(rdma_leave_multicast(id, group.get())), EADDRNOTAVAIL);
    attr.comp_mask |= RDMA_CM_JOIN_MC_ATTR_RESERVED;
    EXPECT_EQ(failure(rdma_join_multicast_ex(id, &attr, nullptr)), ENOTSUP);
  }
}

TEST_F(CmEvents, ThatWaitMoveWithTheirListener) {
  rdma_event_channel* first = made(rdma_create_event_channel());
  rdma_cm_id* listener = make_listener(first);
  send_request(listener);
  ASSERT_TRUE(becomes_readable(first->fd));
  done(rdma_migrate_id(listener, servers));
  EXPECT_FALSE(becomes_readable(first->fd, 0));
  rdma_cm_id* server = take_request(servers);
  EXPECT_EQ(server->channel, servers);
  destroy(server);
  rdma_destroy_event_channel(first);
}

TEST_F(CmEvents, ThatWaitGoWithTheirListenerAndItsRequestsAreRejected) {
  rdma_cm_id* listener = make_listener(servers);
  send_request(listener);
  ASSERT_TRUE(becomes_readable(servers->fd));
  destroy(listener);
  EXPECT_FALSE(becomes_readable(servers->fd, 0));
  await(clients, RDMA_CM_EVENT_REJECTED);
}

// The id cannot be destroyed after its channel, so the test leaves it.
TEST_F(CmEvents, DestroyingTheirChannelEndsTheConnectionsThatAreLeftOnIt) {
  release(send_request(make_listener(servers)));
  establish();
  rdma_destroy_event_channel(std::exchange(clients, made(rdma_create_event_channel())));
  await(servers, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(CmEvents, APendingCancellationDoesNotCutADestroyCallShort) {
  rdma_cm_id* id = release(with_qp(make_bound(nullptr)));
  SocketAddress address(own_ip(), rdma_get_src_port(id));
  rdma_event_channel* events = made(rdma_create_event_channel());
  bool finished = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    rdma_destroy_ep(id);
    rdma_destroy_event_channel(events);
    finished = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  }).join();
  EXPECT_TRUE(finished);
  done(rdma_bind_addr(make_id(servers), address.get()));
}

// A scan of the channel for each id would make the second time 16 times the first.
TEST_F(CmEvents, OfOtherIdsDoNotSlowTheDestructionOfOne) {
  const auto time_for_each_of = [this](int count) {
    SocketAddress peer(own_ip(), 1);
    std::vector<rdma_cm_id*> all(static_cast<size_t>(count));
    for (rdma_cm_id*& id : all) {
      done(rdma_create_id(clients, &id, nullptr, RDMA_PS_TCP));
      done(rdma_resolve_addr(id, nullptr, peer.get(), kPatienceMs));
    }
    const clock_t start = clock();
    for (; !all.empty(); all.pop_back()) done(rdma_destroy_id(all.back()));
    return static_cast<double>(clock() - start) / count;
  };
  const double among_few = time_for_each_of(500);
  EXPECT_LT(time_for_each_of(8000), 4 * among_few);
}

TEST_F(CmEvents, NoMoreRequestsWaitThanTheBacklogHolds) {
  rdma_cm_id* listener = make_bound(servers);
  done(rdma_listen(listener, 2));
  for (int i = 0; i < 3; ++i) send_request(listener);
  // Requests arrive in order, so the third has come once a later one has.
  rdma_event_channel* others = made(rdma_create_event_channel());
  rdma_cm_id* other = make_listener(others);
  send_request(other);
  ASSERT_TRUE(becomes_readable(others->fd));

  done(fcntl(servers->fd, F_SETFL, O_NONBLOCK));
  int waiting = 0;
  for (rdma_cm_event* event = nullptr; rdma_get_cm_event(servers, &event) == 0; ++waiting) {
    keep(event->id);
    done(rdma_ack_cm_event(event));
  }
  EXPECT_EQ(waiting, 2);
  take_request(servers);  // its client repeats the third
  destroy(other);
  rdma_destroy_event_channel(others);
}

}  // namespace
}  // namespace rdmapmd::test
