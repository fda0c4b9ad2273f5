// Processes that come and go behind one shared-memory device.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/un.h>

#include <filesystem>
#include <fstream>
#include <list>

#include "support/connecting.h"
#include "support/forked.h"
#include "support/holdings.h"
#include "support/sleeping.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

class Processes : public testing::Test {
 protected:
  struct Connection {
    rdmapmd_cm* cm;
    rdmapmd_qp* qp;
  };

  // A child that connects, and returns each message until it gets an empty one.
  Forked& start_echo() {
    return children.emplace_back([this] {
      Node own(devargs);
      const Buffer& buffer = own.make_buffer(4096);
      rdmapmd_qp* qp = own.make_qp();
      rdmapmd_cm_param param = offer(qp);
      param.ack_timeout = 16;
      dial(own.make_cm(), address, param);
      for (;;) {
        receive(qp, 0, {buffer.all()});
        const ibv_wc wc = next_completion(own);
        if (wc.status != IBV_WC_SUCCESS || wc.byte_len == 0) return wc.status == IBV_WC_SUCCESS;
        post(qp, {.local = {buffer.part(0, wc.byte_len)}, .flags = 0});
      }
    });
  }

  rdmapmd_cm_event next(rdma_cm_event_type type) {
    std::list<rdmapmd_cm_event>::iterator found;
    drive_until(node, [&] {
      std::ranges::copy(node.cm_events(), std::back_inserter(events));
      return (found = std::ranges::find(events, type, &rdmapmd_cm_event::type)) != events.end();
    });
    const rdmapmd_cm_event event = *found;
    events.erase(found);
    return event;
  }

  Connection take_connection() {
    const Connection made{next(RDMA_CM_EVENT_CONNECT_REQUEST).cm, node.make_qp()};
    accept(made.cm, offer(made.qp));
    next(RDMA_CM_EVENT_ESTABLISHED);
    return made;
  }

  bool echoes(const Connection& connection) {
    const Buffer& out = node.make_buffer(4096);
    const Buffer& in = node.make_buffer(4096);
    receive(connection.qp, 0, {in.all()});
    post(connection.qp, {.local = {out.all()}, .flags = 0});
    return next_completion(node).status == IBV_WC_SUCCESS && in.bytes == out.bytes;
  }

  const std::string devargs = fmt::format("shm,name=test{}", getpid());
  Node node{devargs};
  const SocketAddress address{node.gid()};
  rdmapmd_cm* listener = listen_on(node.make_cm(), address);
  std::list<rdmapmd_cm_event> events;
  std::list<Forked> children;
};

TEST_F(Processes, SixtyFourComeAndGoInAnyOrderAndLeaveNothing) {
  const auto descriptors = open_descriptors();
  std::mt19937 random(1);
  std::vector<Connection> connections;
  for (const size_t staying : {32U, 0U}) {
    for (size_t i = connections.size(); i < 64; ++i) start_echo();
    while (connections.size() < 64) connections.push_back(take_connection());
    for (const Connection& connection : connections) ASSERT_TRUE(echoes(connection));
    for (std::ranges::shuffle(connections, random); connections.size() > staying; connections.pop_back()) {
      post(connections.back().qp, {.flags = 0});
      ASSERT_EQ(next(RDMA_CM_EVENT_DISCONNECTED).cm, connections.back().cm);
      node.destroy(connections.back().qp);
    }
  }
  for (Forked& child : children) EXPECT_TRUE(child.succeeds());
  drive_until(node, [&] { return open_descriptors() == descriptors; });
}

TEST_F(Processes, OneThatIsKilledDisconnectsAndFailsWhatWasSentToIt) {
  Forked& victim = start_echo();
  const Connection connection = take_connection();
  victim.send(SIGKILL);
  post(connection.qp, {});
  EXPECT_EQ(next(RDMA_CM_EVENT_DISCONNECTED).cm, connection.cm);
  EXPECT_EQ(next_completion(node).status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Processes, OneThatIsKilledFreesItsPort) {
  const SocketAddress its(node.gid(), kCmPort + 1);
  Forked server([&] {
    Node own(devargs);
    listen_on(own.make_cm(), its);
    dial(own.make_cm(), address, offer(own.make_qp()));
    return pause() == 0;
  });
  next(RDMA_CM_EVENT_CONNECT_REQUEST);
  rdmapmd_cm* heir = node.make_cm();
  EXPECT_EQ(rdmapmd_cm_bind(heir, its), -EADDRNOTAVAIL);
  server.send(SIGKILL);
  EXPECT_EQ(rdmapmd_cm_bind(heir, its), 0);
  next(RDMA_CM_EVENT_REJECTED);
}

TEST_F(Processes, OneThatListensAMomentLateIsStillFound) {
  const SocketAddress late(node.gid(), kCmPort + 1);
  dial(node.make_cm(), late, offer(node.make_qp()));
  for (int i = 0; i < 4; ++i) node.wake(), node.progress();
  listen_on(node.make_cm(), late);
  EXPECT_TRUE(node.cm_events().empty());
  next(RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_F(Processes, OneThatIsStoppedHoldsUpNoOther) {
  Forked& sleeper = start_echo();
  const Connection stalled = take_connection();
  start_echo();
  const Connection healthy = take_connection();
  sleeper.send(SIGSTOP);
  // More than its ring holds.
  post(stalled.qp, {.local = {node.make_buffer(4 << 20).all()}});
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(echoes(healthy));
  EXPECT_EQ(next_completion(node).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(echoes(healthy));
}

TEST_F(Processes, AChildCannotHarmItsParentThroughWhatItInherited) {
  start_echo();
  const Connection connection = take_connection();
  Forked meddler([&] {
    try_post(connection.qp, {});
    node.progress();
    rdmapmd_cm_disconnect(connection.cm);
    return node.destroy(connection.cm) == 0 && node.destroy(connection.qp) == 0 &&
           node.destroy(listener) == 0;
  });
  EXPECT_TRUE(meddler.succeeds());
  EXPECT_TRUE(echoes(connection));
  start_echo();
  EXPECT_TRUE(echoes(take_connection()));
}

TEST_F(Processes, OfAnotherUserAreHungUpOn) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  std::string name;
  for (std::ifstream sockets("/proc/net/unix"); sockets >> name;)
    if (name.find(fmt::format("/test{}/slot/", getpid())) != std::string::npos) break;
  ASSERT_EQ(name.at(0), '@');
  const auto is_kept_as = [&](uid_t user) {
    Forked caller([&] {
      sockaddr_un target{AF_UNIX};
      name.copy(&target.sun_path[1], name.size() - 1, 1);
      pollfd watched{setuid(user) == 0 ? socket(AF_UNIX, SOCK_SEQPACKET, 0) : -1, POLLIN};
      if (connect(watched.fd, reinterpret_cast<sockaddr*>(&target),
                  static_cast<socklen_t>(sizeof target.sun_family + name.size())) != 0)
        return true;
      return poll(&watched, 1, user == 0 ? 200 : 60'000) == 0;
    });
    drive_until(node, [&] { return caller.has_ended(); });
    return caller.succeeds();
  };
  EXPECT_TRUE(is_kept_as(0));
  EXPECT_FALSE(is_kept_as(65534));
}

}  // namespace
}  // namespace rdmapmd::test
