// Processes that start, stop and exit on one shared-memory device.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <net/if.h>
#include <poll.h>
#include <sys/un.h>

#include <filesystem>
#include <fstream>
#include <list>

#include "roce/shm/group_table.h"
#include "support/connecting.h"
#include "support/file.h"
#include "support/forked.h"
#include "support/require.h"
#include "support/resource_usage.h"
#include "support/sleeping.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

// Returns the abstract socket name of one of the device's listeners, as /proc/net/unix lists it but without
// the @.
std::string name_of_a_listener() {
  std::ifstream sockets("/proc/net/unix");
  for (std::string name; sockets >> name;)
    if (name.find(fmt::format("/test{}/group/", getpid())) != std::string::npos) return name.substr(1);
  throw std::runtime_error("the device has no socket");
}

// Calls bind or connect with an abstract socket name.
bool with_name(int (*call)(int, const sockaddr*, socklen_t), int socket, const std::string& name) {
  sockaddr_un address{AF_UNIX};
  name.copy(&address.sun_path[1], name.size());
  return call(socket, reinterpret_cast<sockaddr*>(&address),
              static_cast<socklen_t>(sizeof address.sun_family + 1 + name.size())) == 0;
}

class Processes : public testing::Test {
 protected:
  struct Connection {
    rdmapmd_cm* cm;
    rdmapmd_qp* qp;
  };

  // Forks a child that connects, and echoes each message until it gets an empty one.
  Forked& start_echo() {
    return children.emplace_back([this] {
      Node own(devargs);
      const Buffer& buffer = own.make_buffer(4096);
      rdmapmd_qp* qp = own.make_qp();
      rdmapmd_cm_param param = cm_param(qp);
      param.ack_timeout = 16;
      connect_to(own.make_cm(), address, param);
      for (;;) {
        post_recv(qp, 0, {buffer.all()});
        const ibv_wc wc = next_completion(own);
        if (wc.status != IBV_WC_SUCCESS || wc.byte_len == 0) return wc.status == IBV_WC_SUCCESS;
        post(qp, {.sg_list = {buffer.sge(0, wc.byte_len)}, .flags = 0});
      }
    });
  }

  rdmapmd_cm_event next(rdma_cm_event_type type) {
    std::list<rdmapmd_cm_event>::iterator found;
    poll_until(node, [&] {
      std::ranges::copy(node.cm_events(), std::back_inserter(events));
      return (found = std::ranges::find(events, type, &rdmapmd_cm_event::type)) != events.end();
    });
    const rdmapmd_cm_event event = *found;
    events.erase(found);
    return event;
  }

  Connection take_connection() {
    const Connection made{next(RDMA_CM_EVENT_CONNECT_REQUEST).cm, node.make_qp()};
    accept(made.cm, cm_param(made.qp));
    next(RDMA_CM_EVENT_ESTABLISHED);
    return made;
  }

  bool echoes(const Connection& connection) {
    const Buffer& out = node.make_buffer(4096);
    const Buffer& in = node.make_buffer(4096);
    post_recv(connection.qp, 0, {in.all()});
    post(connection.qp, {.sg_list = {out.all()}, .flags = 0});
    return next_completion(node).status == IBV_WC_SUCCESS && in.bytes == out.bytes;
  }

  const std::string devargs = fmt::format("shm,name=test{}", getpid());
  Node node{devargs};
  const SocketAddress address{node.gid()};
  rdmapmd_cm* listener = listen_on(node.make_cm(), address);
  std::list<rdmapmd_cm_event> events;
  std::list<Forked> children;
};

TEST_F(Processes, SixtyFourConnectAndExitInAnyOrderAndLeakNothing) {
  const auto descriptors = open_descriptors();
  std::mt19937 random(1);
  std::vector<Connection> connections;
  for (const size_t remaining : {32U, 0U}) {
    for (size_t i = connections.size(); i < 64; ++i) start_echo();
    while (connections.size() < 64) connections.push_back(take_connection());
    for (const Connection& connection : connections) ASSERT_TRUE(echoes(connection));
    for (std::ranges::shuffle(connections, random); connections.size() > remaining; connections.pop_back()) {
      post(connections.back().qp, {.flags = 0});
      ASSERT_EQ(next(RDMA_CM_EVENT_DISCONNECTED).cm, connections.back().cm);
      node.destroy(connections.back().qp);
    }
  }
  for (Forked& child : children) EXPECT_TRUE(child.succeeds());
  poll_until(node, [&] { return open_descriptors() == descriptors; });
}

TEST_F(Processes, OneThatIsKilledIsDisconnectedAndWrsToItFail) {
  Forked& victim = start_echo();
  const Connection connection = take_connection();
  victim.send(SIGKILL);
  post(connection.qp, {});
  EXPECT_EQ(next(RDMA_CM_EVENT_DISCONNECTED).cm, connection.cm);
  EXPECT_EQ(next_completion(node).status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Processes, OneThatIsKilledFreesItsPort) {
  const SocketAddress server_address(node.gid(), kCmPort + 1);
  Forked server([&] {
    Node own(devargs);
    listen_on(own.make_cm(), server_address);
    connect_to(own.make_cm(), address, cm_param(own.make_qp()));
    return pause() == 0;
  });
  next(RDMA_CM_EVENT_CONNECT_REQUEST);
  rdmapmd_cm* new_owner = node.make_cm();
  EXPECT_EQ(rdmapmd_cm_bind(new_owner, server_address), -EADDRNOTAVAIL);
  server.send(SIGKILL);
  EXPECT_EQ(rdmapmd_cm_bind(new_owner, server_address), 0);
  next(RDMA_CM_EVENT_REJECTED);
}

TEST_F(Processes, OneThatListensAMomentLateIsStillFound) {
  const SocketAddress late(node.gid(), kCmPort + 1);
  connect_to(node.make_cm(), late, cm_param(node.make_qp()));
  for (int i = 0; i < 4; ++i) node.wake(), node.progress();
  listen_on(node.make_cm(), late);
  EXPECT_TRUE(node.cm_events().empty());
  next(RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_F(Processes, OneThatIsStoppedBlocksNoOther) {
  Forked& stopped = start_echo();
  const Connection stalled = take_connection();
  start_echo();
  const Connection healthy = take_connection();
  stopped.send(SIGSTOP);
  // This message is larger than the ring to the stopped process.
  post(stalled.qp, {.sg_list = {node.make_buffer(4 << 20).all()}});
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(echoes(healthy));
  stopped.send(SIGKILL);
  EXPECT_EQ(next_completion(node).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(echoes(healthy));
}

TEST_F(Processes, AChildCannotHarmItsParentThroughWhatItInherited) {
  start_echo();
  const Connection connection = take_connection();
  Forked child([&] {
    try_post(connection.qp, {});
    node.progress();
    rdmapmd_cm_disconnect(connection.cm);
    return node.destroy(connection.cm) == 0 && node.destroy(connection.qp) == 0 &&
           node.destroy(listener) == 0;
  });
  EXPECT_TRUE(child.succeeds());
  EXPECT_TRUE(echoes(connection));
  start_echo();
  EXPECT_TRUE(echoes(take_connection()));
}

TEST_F(Processes, OfAnotherUserCanNeitherAttachASegmentNorWakeAGroup) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  const std::string of_listener = name_of_a_listener();
  const std::string name =
      of_listener.substr(0, of_listener.find("group/")) + "wake" + of_listener.substr(of_listener.rfind('/'));
  rdmapmd_wait wait{};
  rdmapmd_prepare_wait(node.group, &wait);
  std::vector<int> segments;
  shm_info all{};
  for (int index = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&all)); index >= 0; --index)
    if (shmid_ds status{}; shmctl(index, SHM_STAT, &status) >= 0 && status.shm_cpid == getpid())
      segments.push_back(shmctl(index, SHM_STAT, &status));
  ASSERT_FALSE(segments.empty());
  Forked other_user([&] {
    const int sender = setuid(65534) == 0 ? socket(AF_UNIX, SOCK_DGRAM, 0) : -1;
    return with_name(connect, sender, name) && send(sender, "wake", 4, 0) == 4 &&
           std::ranges::all_of(segments, [](int id) {
             return reinterpret_cast<intptr_t>(shmat(id, nullptr, SHM_RDONLY)) == -1;
           });
  });
  EXPECT_TRUE(other_user.succeeds());
  pollfd woken{wait.fd, POLLIN};
  EXPECT_EQ(poll(&woken, 1, 0), 0);
}

TEST_F(Processes, InAnotherIpcNamespaceAreRefused) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make an IPC namespace";
  Forked contained([&] {
    return unshare(CLONE_NEWIPC) == 0 && errno_of(rdmapmd_open(devargs.c_str())) == EXDEV &&
           std::string_view(rdmapmd_error()).find("--ipc=host") != std::string_view::npos;
  });
  EXPECT_TRUE(contained.succeeds());
}

TEST_F(Processes, OfAnotherProtocolVersionAreRefused) {
  const std::string device = fmt::format("other{}", getpid());
  const int released = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  ASSERT_TRUE(with_name(bind, released, fmt::format("rdmapmd/1/{}/{}/slot/5", geteuid(), device)));
  for (const char* key : {"name", "join"}) {
    EXPECT_EQ(errno_of(rdmapmd_open(fmt::format("shm,{}={}", key, device).c_str())), EPROTO);
    EXPECT_NE(std::string_view(rdmapmd_error()).find("version 1"), std::string_view::npos) << rdmapmd_error();
  }
  close(released);
  const Node alone("shm,name=" + device);
}

// This test runs in its own network namespace, where it can add addresses to the loopback interface.
TEST(HostAddresses, ShareAPortAndMayBeLinkLocal) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make a network namespace";
  Forked isolated([] {
    require(unshare(CLONE_NEWNET) == 0, "a namespace can be made");
    // NOLINTNEXTLINE(cert-env33-c,concurrency-mt-unsafe)
    require(
        std::system(
            "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && for a in 192.0.2.1 192.0.2.2 'fe80::1 nodad'; "
            "do ip address add $a dev lo || exit; done") == 0,
        "it can be given addresses");
    Node client("shm"), first("shm"), second("shm");
    const auto expect_request = [&](Node& server, const sockaddr* address) {
      rdmapmd_cm* cm = client.make_cm();
      const rdmapmd_cm_param param = cm_param(client.make_qp());
      check(rdmapmd_cm_resolve(cm, address));
      check(rdmapmd_cm_connect(cm, &param));
      poll_until(server, [&] { return !server.cm_events().empty(); });
    };
    const SocketAddress one(gid_of("192.0.2.1")), other(gid_of("192.0.2.2"));
    listen_on(first.make_cm(), one);
    listen_on(second.make_cm(), other);
    require(rdmapmd_cm_bind(second.make_cm(), one) == -EADDRINUSE, "an address has one listener");
    require(rdmapmd_cm_bind(client.make_cm(), SocketAddress(gid_of("0.0.0.0"))) == -EADDRNOTAVAIL,
            "a wildcard conflicts with them");
    expect_request(second, other);
    expect_request(first, one);

    sockaddr_in6 address6{.sin6_family = AF_INET6,
                          .sin6_port = htons(kCmPort),
                          .sin6_addr = std::bit_cast<in6_addr>(gid_of("fe80::1"))};
    const auto* link_local = reinterpret_cast<const sockaddr*>(&address6);
    rdmapmd_cm* listener = second.make_cm();
    require(rdmapmd_cm_bind(listener, link_local) == -EINVAL, "a link-local address needs a scope");
    address6.sin6_scope_id = 99;
    require(rdmapmd_cm_bind(listener, link_local) == -EADDRNOTAVAIL, "the scope is checked");
    address6.sin6_scope_id = if_nametoindex("lo");
    check(rdmapmd_cm_bind(listener, link_local));
    check(rdmapmd_cm_listen(listener, 0));
    expect_request(second, link_local);
    rdma_addr seen{};
    check(rdmapmd_cm_query(listener, &seen));
    return seen.src_sin6.sin6_scope_id == address6.sin6_scope_id;
  });
  EXPECT_TRUE(isolated.succeeds());
}

// Two devices in one process. To its peers, a device that is not polled looks like a stopped process, and one
// that is closed looks like a process that has exited.
class Peers : public testing::Test {
 protected:
  Pair connect(const QpParams& params) {
    const Pair pair{node.make_qp(node.qp_init(nullptr, params.type)),
                    peer->make_qp(peer->qp_init(nullptr, params.type))};
    bring_up(pair.a, params.attributes(node.gid(), rdmapmd_qp_num(pair.b)), IBV_QPS_RTS, params.type);
    bring_up(pair.b, params.attributes(node.gid(), rdmapmd_qp_num(pair.a)), IBV_QPS_RTS, params.type);
    return pair;
  }

  void run_alone_for(std::chrono::milliseconds time) {
    const auto end = std::chrono::steady_clock::now() + time;
    poll_until(node, [&] { return std::chrono::steady_clock::now() >= end; });
  }

  void run_both_until(const std::function<bool()>& done) {
    repeat_until([this] { node.progress(), peer->progress(); }, done);
  }

  ibv_wc_status status_at(Node& which) {
    ibv_wc wc{};
    run_both_until([&] { return rdmapmd_poll_cq(which.cq, &wc, 1) == 1; });
    return wc.status;
  }

  rdmapmd_cm_event event_at(Node& which) {
    std::vector<rdmapmd_cm_event> found;
    run_both_until([&] { return !(found = which.cm_events()).empty(); });
    return found.front();
  }

  // Closes the peer and opens it again. Slots are given out in turn, so the test first uses up the turns of
  // all the others, and the new peer gets the same slot.
  void replace_peer(const std::function<void()>& while_vacant = [] {}) {
    const auto slot = [this] { return roce::NumberSpace::block_of(rdmapmd_qp_num(peer->make_qp())); };
    const uint32_t before = slot();
    peer.reset();
    while_vacant();
    const roce::Directory directory(fmt::format("test{}", getpid()));
    roce::GroupTable table(directory);
    uint32_t last = config::kMaxProcesses, previous = last;
    const auto take_a_turn = [&] {
      previous = last;
      table.claim_slot(true, [&last](uint32_t offered) { return last = offered, roce::GroupTable::Owner{}; });
      return last;
    };
    while (take_a_turn() != before || previous == config::kMaxProcesses) continue;
    for (const uint32_t wanted = previous; take_a_turn() != wanted;) continue;
    peer.emplace(devargs);
    ASSERT_EQ(slot(), before);
  }

  const std::string devargs = fmt::format("shm,name=test{}", getpid());
  Node node{devargs};
  std::optional<Node> peer{devargs};
};

TEST_F(Peers, ThatPauseLoseNothing) {
  const Buffer& from = node.make_buffer(1 << 20);
  const Buffer& to = peer->make_buffer(1 << 20);
  const Pair small = connect({.timeout = 10, .retry_cnt = 0}),
             large = connect({.mtu = IBV_MTU_4096, .timeout = 10, .retry_cnt = 0});
  const Pair unreliable = connect({.mtu = IBV_MTU_4096, .type = IBV_QPT_UC});
  const Buffer& in = peer->make_buffer(1 << 20);
  post_recv(unreliable.b, 1, {in.all()});
  post(small.a, {.opcode = IBV_WR_RDMA_WRITE});
  run_alone_for(20ms);
  post(large.a, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)});
  post(unreliable.a, {.sg_list = {from.all()}});
  run_alone_for(600ms);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(status_at(node), IBV_WC_SUCCESS);
  EXPECT_EQ(status_at(*peer), IBV_WC_SUCCESS);
  EXPECT_TRUE(to.bytes == from.bytes && in.bytes == from.bytes);
  EXPECT_EQ(node.xstat("tx_drop_port_stalled"), 0U);
}

TEST_F(Peers, ThatPauseBlockDatagramsOnlyForAWhile) {
  rdmapmd_qp* sender = node.make_ud_qp();
  const SendWr datagram{.sg_list = {node.make_buffer(4096).all()},
                        .remote = {rdmapmd_qp_num(peer->make_ud_qp()), kQkey},
                        .ah = node.make_ah(node.gid())};
  while (node.xstat("tx_drop_port_stalled") == 0) {
    post(sender, datagram);
    ASSERT_EQ(next_completion(node).status, IBV_WC_SUCCESS);
  }
}

TEST_F(Peers, ThatPauseStillGetAReq) {
  const SocketAddress address(node.gid());
  listen_on(peer->make_cm(), address);
  rdmapmd_cm_param param = cm_param(node.make_qp());
  param.cm_retries = 1;  // a running peer would time out after 805 ms
  connect_to(node.make_cm(), address, param);
  run_alone_for(850ms);
  ASSERT_TRUE(node.cm_events().empty());
  accept(event_at(*peer).cm, cm_param(peer->make_qp()));
  EXPECT_EQ(event_at(node).type, RDMA_CM_EVENT_ESTABLISHED);
}

TEST_F(Peers, ThatRunAndDoNotAnswerStillTimeOut) {
  const Pair pair = connect({.timeout = 8, .retry_cnt = 1});
  check(peer->destroy(pair.b));
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE});
  EXPECT_EQ(status_at(node), IBV_WC_RETRY_EXC_ERR);
}

// The test reads each timeout from rdmapmd_prepare_wait, so a busy machine can only make it look shorter.
TEST_F(Peers, ThatExitedTimeOutWithoutBackOffEvenIfTheirSlotIsReused) {
  constexpr uint8_t kTimeout = 12;
  const Pair pair = connect({.timeout = kTimeout});
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE});
  ASSERT_EQ(status_at(node), IBV_WC_SUCCESS);
  replace_peer();
  connect({});
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE});
  ibv_wc wc{};
  int64_t longest_sleep = 0;
  poll_until(node, [&] {
    rdmapmd_wait wait{};
    rdmapmd_prepare_wait(node.group, &wait);
    longest_sleep = std::max(longest_sleep, wait.timeout_ns);
    return rdmapmd_poll_cq(node.cq, &wc, 1) == 1;
  });
  EXPECT_EQ(wc.status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_LT(longest_sleep, 3 * (4096 << kTimeout) / 2);
  peer->wake();
  peer->progress();
  EXPECT_EQ(peer->xstat("rx_frames"), 0U);
}

TEST_F(Peers, ThatExitBeforeReadingGetNoPacketsSentToTheirSlotsNewOwner) {
  const Pair pair = connect({.timeout = 8});
  replace_peer([this] { node.wake(), node.progress(); });
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE});
  EXPECT_EQ(next_completion(node).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(node.xstat("tx_frames"), 0U);
}

TEST_F(Peers, ThatExitBeforeRtrGetNoPacketsSentToTheirSlotsNewOwner) {
  rdmapmd_qp* qp = node.make_qp();
  const ibv_qp_attr attributes =
      QpParams{.timeout = 8}.attributes(node.gid(), rdmapmd_qp_num(peer->make_qp()));
  replace_peer([&] { bring_up(qp, attributes); });
  post(qp, {.opcode = IBV_WR_RDMA_WRITE});
  EXPECT_EQ(next_completion(node).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(node.xstat("tx_frames"), 0U);
}

TEST_F(Peers, ThatReuseASlotAreNotDisconnectedAfterAHandOver) {
  const SocketAddress address(node.gid());
  Node acceptor(devargs);
  rdmapmd_group* worker = acceptor.group;
  rdmapmd_group* listening = acceptor.make_group();
  listen_on(acceptor.make_cm(RDMA_PS_TCP, listening), address);
  const auto next_in = [&](rdmapmd_group* group) {
    rdmapmd_cm_event event{};
    repeat_until([&] { peer->progress(), rdmapmd_progress(group); },
                 [&] { return rdmapmd_poll_cm_events(group, &event, 1) == 1; });
    return event;
  };
  const auto hand_over_a_request = [&] {
    connect_to(peer->make_cm(), address, cm_param(peer->make_qp()));
    check(rdmapmd_cm_hand_over(next_in(listening).cm, worker));
  };
  hand_over_a_request();
  rdmapmd_cm* former = next_in(worker).cm;
  accept(former, cm_param(acceptor.make_qp()));
  ASSERT_EQ(next_in(worker).type, RDMA_CM_EVENT_ESTABLISHED);

  // The worker gets the new connection request before it notices that the former client has exited.
  replace_peer();
  hand_over_a_request();
  acceptor.wake();
  const rdmapmd_cm_event request = next_in(worker);
  ASSERT_EQ(request.type, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(next_in(worker).cm, former);
  accept(request.cm, cm_param(acceptor.make_qp()));
  EXPECT_EQ(next_in(worker).type, RDMA_CM_EVENT_ESTABLISHED);
  for (rdmapmd_cm* cm : {former, request.cm}) check(rdmapmd_cm_destroy(cm));
}

TEST_F(Peers, ThatReuseASlotAreNotDisconnectedWithItsFormerOwner) {
  const SocketAddress address(node.gid());
  listen_on(node.make_cm(), address);
  rdmapmd_cm* client = connect_to(peer->make_cm(), address, cm_param(peer->make_qp()));
  rdmapmd_cm* former = event_at(node).cm;
  accept(former, cm_param(node.make_qp()));
  ASSERT_EQ(event_at(node).type, RDMA_CM_EVENT_ESTABLISHED);
  // The DREQ wakes the server, which must read that wake-up before it sees the socket close.
  node.wake();
  check(rdmapmd_cm_disconnect(client));
  replace_peer();
  rdmapmd_qp* qp = peer->make_qp();
  connect_to(peer->make_cm(), address, cm_param(qp));

  std::vector<rdmapmd_cm_event> seen;
  run_both_until([&] {
    node.wake();
    std::ranges::copy(node.cm_events(), std::back_inserter(seen));
    return seen.size() >= 2;
  });
  ASSERT_EQ(seen[0].cm, former);
  accept(seen[1].cm, cm_param(node.make_qp()));
  node.wake();
  ASSERT_EQ(event_at(node).type, RDMA_CM_EVENT_ESTABLISHED);
  post(qp, {.opcode = IBV_WR_RDMA_WRITE});
  EXPECT_EQ(status_at(*peer), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace rdmapmd::test
