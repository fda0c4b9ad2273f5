// Many processes, peers, QPs and bindings on one shared-memory device, with few descriptors.
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <list>
#include <set>

#include "support/connecting.h"
#include "support/forked.h"
#include "support/require.h"
#include "support/resource_usage.h"
#include "support/short_run.h"
#include "support/sleeping.h"

namespace rdmapmd::test {
namespace {

class Scale : public testing::Test {
 protected:
  static Pair connect(Node& first, Node& second) {
    const Pair pair{first.make_qp(), second.make_qp()};
    bring_up(pair.a, QpParams{}.attributes(first.gid(), rdmapmd_qp_num(pair.b)));
    bring_up(pair.b, QpParams{}.attributes(first.gid(), rdmapmd_qp_num(pair.a)));
    return pair;
  }
  static void limit_descriptors(rlim_t most) {
    const rlimit limit{most, most};
    require(setrlimit(RLIMIT_NOFILE, &limit) == 0, "the limit can be lowered");
  }

  const std::string devargs = "shm,name=test" + std::to_string(getpid());
};

// The server watches only a few of its clients through sockets, so it must find the other deaths by itself.
TEST_F(Scale, AThousandProcessesConnectToOneThatSeesEachDie) {
  const size_t clients = is_short_run() ? 200 : 1023;
  Forked server([&] {
    limit_descriptors(64);
    Node node(devargs);
    const SocketAddress address(node.gid());
    listen_on(node.make_cm(), address);
    std::list<Forked> children;
    size_t established = 0, disconnected = 0;
    const auto serve = [&] {
      for (const rdmapmd_cm_event& event : node.cm_events()) {
        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) accept(event.cm, cm_param(node.make_qp()));
        established += event.type == RDMA_CM_EVENT_ESTABLISHED ? 1 : 0;
        disconnected += event.type == RDMA_CM_EVENT_DISCONNECTED ? 1 : 0;
      }
    };
    while (children.size() < clients) {
      children.emplace_back([&] {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        Node own(devargs);
        connect_to(own.make_cm(), address, cm_param(own.make_qp()));
        poll_until(own, [&] { return !own.cm_events().empty(); });
        return pause() == 0;
      });
      poll_until(node, [&] { return serve(), established == children.size(); });
    }
    require(disconnected == 0, "all are connected at once");
    children.clear();
    poll_until(node, [&] { return serve(), disconnected == clients; });
    return true;
  });
  EXPECT_TRUE(server.succeeds());
}

TEST_F(Scale, SendersThatShareRingsKeepTheirOrder) {
  constexpr uint32_t kSenders = 20, kMessages = 300, kSize = 20'000;
  Node receiver(devargs);
  rdmapmd_srq* srq = receiver.make_srq(1024);
  const Buffer& buffer = receiver.make_buffer(kSize);
  for (int i = 0; i < 1024; ++i) post_recv(srq, 0, {buffer.all()});
  struct Sender {
    Node node;
    rdmapmd_qp* qp = node.make_qp();
    const Buffer& buffer = node.make_buffer(kSize);
    uint32_t sent = 0, completed = 0;
  };
  std::map<uint32_t, std::unique_ptr<Sender>> senders;  // by the receiver's QP number
  for (uint32_t i = 0; i < kSenders; ++i) {
    std::unique_ptr<Sender> sender(new Sender{Node(devargs)});
    rdmapmd_qp* own = receiver.make_qp(srq);
    bring_up(own, QpParams{.mtu = IBV_MTU_4096}.attributes(receiver.gid(), rdmapmd_qp_num(sender->qp)));
    bring_up(sender->qp, QpParams{.mtu = IBV_MTU_4096}.attributes(receiver.gid(), rdmapmd_qp_num(own)));
    senders[rdmapmd_qp_num(own)] = std::move(sender);
  }
  std::map<uint32_t, uint32_t> received;
  uint32_t total = 0;
  const auto turn = [&] {
    ibv_wc wc{};
    for (const auto& [number, each] : senders) {
      while (rdmapmd_poll_cq(each->node.cq, &wc, 1) == 1) ++each->completed;
      for (; each->sent < std::min(kMessages, each->completed + 16); ++each->sent)
        post(each->qp, {.opcode = IBV_WR_SEND_WITH_IMM,
                        .sg_list = {each->buffer.sge(0, each->sent * 997 % kSize)},
                        .imm_data = each->sent});
    }
    for (int i = 0; i < 64 && rdmapmd_poll_cq(receiver.cq, &wc, 1) == 1; ++i, ++total) {
      require(wc.status == IBV_WC_SUCCESS && wc.imm_data == received[wc.qp_num]++,
              "messages arrive in order");
      post_recv(srq, 0, {buffer.all()});
    }
  };
  repeat_until(turn, [&] { return total == kSenders * kMessages; });
  EXPECT_EQ(receiver.xstat("rx_drop_out_of_sequence") + receiver.xstat("rx_drop_broken_ring"), 0U);
  for (const auto& [number, each] : senders) EXPECT_EQ(each->node.xstat("tx_drop_port_stalled"), 0U);
}

TEST_F(Scale, AProcessWithNoDescriptorLeftStillConnectsSendsAndWakesItsPeer) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan needs descriptors of its own to check a type";
#endif
  Forked child([&] {
    Node first(devargs), second(devargs);
    const rlimit none{3, 1024};
    setrlimit(RLIMIT_NOFILE, &none);
    const Pair pair = connect(first, second);
    rdmapmd_wait wait{};
    rdmapmd_prepare_wait(second.group, &wait);
    post_recv(pair.b, 0);
    post(pair.a, {});
    pollfd woken{wait.fd, POLLIN};
    return poll(&woken, 1, 0) == 1 && next_completion(second).status == IBV_WC_SUCCESS &&
           next_completion(first).status == IBV_WC_SUCCESS;
  });
  EXPECT_TRUE(child.succeeds());
}

TEST_F(Scale, BindingsAndMulticastGroupsTakeOneDescriptorInAll) {
  Node node(devargs), other(devargs);
  const auto descriptors = open_descriptors();
  for (uint16_t port = 1; port <= 2000; ++port)
    check(rdmapmd_cm_bind(node.make_cm(), SocketAddress(node.gid(), port)));
  rdmapmd_qp* qp = node.make_ud_qp();
  std::vector<ibv_gid> groups;
  for (int i = 0; i < 100; ++i)
    check(rdmapmd_attach_mcast(qp, &groups.emplace_back(gid_of("239.1.2." + std::to_string(i)))));
  EXPECT_EQ(open_descriptors(), descriptors + 1);
  EXPECT_NE(rdmapmd_cm_bind(other.make_cm(), SocketAddress(node.gid(), 2000)), 0);
  for (const ibv_gid& group : groups) check(rdmapmd_detach_mcast(qp, &group));
}

TEST_F(Scale, QpsOfLaterBlocksOfNumbersAreDistinctAndCarryTraffic) {
  Node first(devargs), second(devargs);
  std::set<uint32_t> numbers, blocks;
  for (int i = 0; i < 10'000; ++i) {
    for (Node* node : {&first, &second}) {
      rdmapmd_qp_init init = node->qp_init();
      init.cap = {};
      const uint32_t number = rdmapmd_qp_num(node->make_qp(init));
      ASSERT_TRUE(numbers.insert(number).second);
      if (!blocks.insert(number >> 12).second) continue;
      const Pair pair = connect(first, second);
      post_recv(pair.b, 0);
      post(pair.a, {.opcode = IBV_WR_RDMA_WRITE, .flags = 0});
      post(pair.a, {});
      ASSERT_EQ(next_completion(second).status, IBV_WC_SUCCESS);
      ASSERT_EQ(next_completion(first).status, IBV_WC_SUCCESS);
    }
  }
  EXPECT_GE(blocks.size(), 6U);
}

TEST_F(Scale, ProcessesThatOpenANewDeviceAtOnceAllFindEachOther) {
  for (uint16_t round = 0; round < 5; ++round) {
    std::list<Forked> racers;
    for (int i = 0; i < 8; ++i) {
      racers.emplace_back([&] {
        Node own(devargs);
        return rdmapmd_cm_bind(own.make_cm(), SocketAddress(own.gid())) != 0 || pause() == 0;
      });
    }
    repeat_until([] { usleep(1000); },
                 [&] { return std::ranges::count_if(racers, &Forked::has_ended) >= 7; });
    EXPECT_EQ(std::ranges::count_if(racers, [](Forked& each) { return each.has_ended() && each.succeeds(); }),
              7);
  }
}

}  // namespace
}  // namespace rdmapmd::test
