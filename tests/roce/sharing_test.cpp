// Several processes on one port: an owner (share=) and those that join it (join=). The conformance suite
// covers two joined devices.
#include <fmt/format.h>
#include <sys/mman.h>

#include "roce/roce.h"
#include "support/connecting.h"
#include "support/file.h"
#include "support/forked.h"
#include "support/sleeping.h"

namespace rdmapmd::test {

namespace {

class SharedPort : public testing::Test {
 protected:
  void until(const std::function<bool()>& done) {
    repeat_until(
        [this] {
          for (std::optional<Node>* node : {&remote, &owner, &joiner})
            if (*node) (*node)->progress();
          fabric->pump();
        },
        done);
  }

  ibv_wc completion(Node& node) {
    ibv_wc wc{};
    until([&] { return rdmapmd_poll_cq(node.cq, &wc, 1) == 1; });
    return wc;
  }

  rdmapmd_cm_event next_event(Node& node) {
    std::vector<rdmapmd_cm_event> found;
    until([&] { return !(found = node.cm_events()).empty(); });
    return found.front();
  }

  const std::unique_ptr<Fabric> fabric = make_roce_fabric();
  const std::string name = fmt::format("port{}", getpid());
  const std::string owner_devargs = fabric->devargs(Side::b) + ",share=" + name;
  const std::string join_devargs = "shm,join=" + name;
  std::optional<Node> remote{fabric->devargs(Side::a)}, owner{owner_devargs}, joiner{join_devargs};
};

TEST_F(SharedPort, AJoinedDeviceHasTheOwnersAddressAndSharesItsPortSpace) {
  for (const uint32_t index : {0U, 1U})
    EXPECT_TRUE(std::ranges::equal(joiner->gid(index).raw, owner->gid(index).raw));
  EXPECT_EQ(joiner->limits().node_guid, owner->limits().node_guid);
  listen_on(owner->make_cm(), SocketAddress(owner->gid(), 1000));
  listen_on(joiner->make_cm(), SocketAddress(owner->gid(), 1001));
  EXPECT_EQ(rdmapmd_cm_bind(joiner->make_cm(), SocketAddress(owner->gid(), 1000)), -EADDRINUSE);
  EXPECT_EQ(rdmapmd_cm_bind(owner->make_cm(), SocketAddress(owner->gid(), 1001)), -EADDRINUSE);
}

TEST_F(SharedPort, TheOwnersSecondGroupGetsTheRejOfAClientThatGivesUp) {
  rdmapmd_group* second = owner->make_group();
  const SocketAddress address(owner->gid());
  listen_on(owner->make_cm(RDMA_PS_TCP, second), address);
  rdmapmd_cm* client = connect_to(remote->make_cm(), address, cm_param(remote->make_qp()));
  std::vector<rdmapmd_cm_event> found;
  until([&] { return !(found = owner->cm_events(second)).empty(); });
  ASSERT_EQ(remote->destroy(client), 0);
  until([&] { return !(found = owner->cm_events(second)).empty(); });
  EXPECT_EQ(found.front().type, RDMA_CM_EVENT_REJECTED);
}

TEST_F(SharedPort, EveryPairOfOwnerJoinedDeviceAndRemoteHostConnects) {
  uint16_t port = 1000;
  for (Node* from : {&*remote, &*owner, &*joiner}) {
    for (Node* to : {&*remote, &*owner, &*joiner}) {
      if (from == to) continue;
      const SocketAddress address(to->gid(), ++port);
      const Pair pair{from->make_qp(), to->make_qp()};
      const Buffer &out = from->make_buffer(100'000), &in = to->make_buffer(100'000);
      listen_on(to->make_cm(), address);
      connect_to(from->make_cm(), address, cm_param(pair.a));
      accept(next_event(*to).cm, cm_param(pair.b));
      ASSERT_EQ(next_event(*from).type, RDMA_CM_EVENT_ESTABLISHED);
      ASSERT_EQ(next_event(*to).type, RDMA_CM_EVENT_ESTABLISHED);
      post(pair.a, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {out.all()}, .remote = in.at(0)});
      EXPECT_EQ(completion(*from).status, IBV_WC_SUCCESS);
      EXPECT_EQ(in.bytes, out.bytes);
    }
  }
}

TEST_F(SharedPort, OneXrcConnectionReachesTheSrqsOfTwoProcesses) {
  const File file(memfd_create("domain", 0), "make a file");
  rdmapmd_xrcd* xrcd = check(owner->try_xrcd(file));
  rdmapmd_srq* srq = owner->make_xrc_srq(owner->xrc_srq_init(xrcd, owner->cq));
  const Buffer &out = remote->make_buffer(3000), &in = owner->make_buffer(3000);
  listen_on(remote->make_cm(), SocketAddress(remote->gid()));
  // The child reports its SRQN in the private data of a REQ.
  Forked child([&] {
    Node own(join_devargs);
    const Buffer& buffer = own.make_buffer(3000);
    rdmapmd_srq* own_srq = own.make_xrc_srq(own.xrc_srq_init(check(own.try_xrcd(file, 0)), own.cq));
    post_recv(own_srq, 0, {buffer.all()});
    connect_to(own.make_cm(), SocketAddress(gid_of("192.0.2.1")),
               cm_param(own.make_qp(), std::to_string(number_of(own_srq))));
    return next_completion(own).status == IBV_WC_SUCCESS && buffer.bytes == out.bytes;
  });
  const auto child_srqn = static_cast<uint32_t>(std::stoul(private_data_of(next_event(*remote))));
  const Pair pair{remote->make_xrc_initiator(), owner->make_xrc_target(xrcd)};
  bring_up(pair.a, QpParams{.timeout = 16}.attributes(owner->gid(), rdmapmd_qp_num(pair.b)));
  bring_up(pair.b, QpParams{}.attributes(remote->gid(), rdmapmd_qp_num(pair.a)));
  post_recv(srq, 0, {in.all()});
  for (const uint32_t number : {child_srqn, number_of(srq)})
    post(pair.a, {.sg_list = {out.all()}, .srq = number});
  for (Node* node : {&*remote, &*remote, &*owner}) EXPECT_EQ(completion(*node).status, IBV_WC_SUCCESS);
  EXPECT_EQ(in.bytes, out.bytes);
  EXPECT_TRUE(child.succeeds());
  post(pair.a, {.srq = child_srqn});
  EXPECT_EQ(completion(*remote).status, IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(SharedPort, AJoinedDeviceStaysDownOnceItsOwnerCloses) {
  rdmapmd_qp* qp = joiner->make_qp();
  bring_up(qp, QpParams{.timeout = 10}.attributes(joiner->gid(), 5));
  owner.reset();
  Events events;
  until([&] { return !(events = joiner->events()).empty(); });
  EXPECT_EQ(events, (Events{{IBV_EVENT_PORT_ERR}}));
  EXPECT_EQ(errno_of(rdmapmd_open(join_devargs.c_str())), ENODEV);
  owner.emplace(owner_devargs);
  post(qp, {});
  EXPECT_EQ(completion(*joiner).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(errno_of(rdmapmd_create_group(joiner->device)), ENETDOWN);
  const auto state = [](const Node& node) {
    ibv_port_attr port{};
    check(rdmapmd_query_port(node.device, 1, &port));
    return port.state;
  };
  EXPECT_EQ(state(*joiner), IBV_PORT_DOWN);
  EXPECT_EQ(state(Node(join_devargs)), IBV_PORT_ACTIVE);
}

TEST_F(SharedPort, NameMustBeValidAndUnused) {
  remote.reset();
  for (const auto& [devargs, error] :
       std::map<std::string, int>{{fabric->devargs(Side::a) + ",share=" + name, EADDRINUSE},
                                  {fabric->devargs(Side::a) + ",share=a/b", EINVAL},
                                  {join_devargs + ",name=x", EINVAL},
                                  {join_devargs + "x", ENODEV}})
    EXPECT_EQ(errno_of(rdmapmd_open(devargs.c_str())), error) << devargs;
}

}  // namespace

}  // namespace rdmapmd::test
