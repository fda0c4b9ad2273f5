// The software adapter's devargs, and the errors of opening it.
#include <fmt/format.h>
#include <rte_malloc.h>

#include "roce.h"
#include "wire/icrc.h"

namespace rdmapmd::test {
namespace {

class Devargs : public testing::Test {
 protected:
  static void expect_refusal(const std::string& devargs, int code, std::string_view cause) {
    EXPECT_EQ(errno_of(rdmapmd_open(devargs.c_str())), code) << devargs;
    const std::string_view error = rdmapmd_error();
    EXPECT_NE(error.find(cause), std::string::npos) << error;
    EXPECT_EQ(error.find('\n'), std::string::npos) << error;
  }

  RingCable cable;
  const std::string port = fmt::format("roce,port={}", RingPort::id(Side::a));
  const std::string good = port + ",ip=192.0.2.1/24";
};

TEST_F(Devargs, ThatAreInvalidGetOneLineWithTheCause) {
  expect_refusal("", ENODEV, "one of: roce");
  expect_refusal("ro\nce%s", ENODEV, R"("ro\nce%s")");
  expect_refusal("roce,ip=192.0.2.1/24", EINVAL, "needs port=");
  expect_refusal("roce,port=31,ip=192.0.2.1/24", ENODEV, "no DPDK port \"31\"");
  expect_refusal("roce,port=65536,ip=192.0.2.1/24", ENODEV, "no DPDK port");
  expect_refusal(port, EINVAL, "needs ip=");
  for (const char* ip : {"192.0.2.1", "192.0.2/24", "192.0.2.1/33", "224.0.0.1/24", ""})
    expect_refusal(port + ",ip=" + ip, EINVAL, "devarg ip");
  expect_refusal(good + ",gateway=198.51.100.1", EINVAL, "in the subnet");
  expect_refusal(good + ",ip6=192.0.2.1/24", EINVAL, "devarg ip6");
  expect_refusal(good + ",gateway6=fe80::1", EINVAL, "needs ip6=");
  expect_refusal(good + ",vlan=4095", EINVAL, "devarg vlan");
  expect_refusal("shm,name=a/b", EINVAL, "devarg name");
  expect_refusal(good + ",mtu=9k", EINVAL, "devarg mtu is \"9k\"");
  expect_refusal(good + ",mtu", EINVAL, "has no value");
  expect_refusal(good + ",mtu=1500,mtu=9000", EINVAL, "given twice");
  expect_refusal(good + ",groups=5", EINVAL, "needs as many queues");
  expect_refusal(good + ",dscp=64", EINVAL, "devarg dscp");
  expect_refusal(good + ",owner=me", EINVAL, "give driver or app");
  expect_refusal(good + ",pool=none", ENOENT, "no mempool \"none\"");
  expect_refusal(good + ",pool=cable_a,mtu=9000", EINVAL, "data room of");
  expect_refusal(good + ",pool=cable_a,owner=app", EINVAL, "leave out pool=");
  expect_refusal(good + ",rss=0,owner=app", EINVAL, "leave out rss=");
  expect_refusal(good + ",zero_copy=1,mtu=1500", EINVAL, "needs an MTU of");
  expect_refusal(good + ",icrc=none", EINVAL, "isal");
  expect_refusal(good + ",colour=red", EINVAL, "unknown devarg \"colour\"");
  EXPECT_NO_THROW(Node{good});
}

TEST_F(Devargs, APortHasOneOwnerAndCanBeNamed) {
  const Node owner("roce,port=net_ring_cable_a,ip=192.0.2.1/24");
  expect_refusal(good, EBUSY, "belongs to \"rdmapmd\"");
}

TEST_F(Devargs, TooLittleMemoryIsRefusedWithTheRemedyAndFreesThePort) {
  std::vector<void*> blocks;
  while (void* block = rte_malloc(nullptr, 1 << 20, 0)) blocks.push_back(block);
  rdmapmd_device* device = nullptr;
  for (; (device = rdmapmd_open(good.c_str())) == nullptr; blocks.pop_back()) {
    expect_refusal(good, ENOMEM, "give EAL more");
    rte_free(blocks.back());
  }
  EXPECT_EQ(rdmapmd_close(device), 0);
  std::ranges::for_each(blocks, rte_free);
}

TEST_F(Devargs, ThePortsMtuAndSubnetLimitAQpsPath) {
  Node node(good + ",mtu=1500");
  ibv_port_attr attributes{};
  check(rdmapmd_query_port(node.device, 1, &attributes));
  EXPECT_EQ(attributes.active_mtu, IBV_MTU_1024);
  EXPECT_THROW(bring_up(node.make_qp(), QpParams{.mtu = IBV_MTU_2048}.attributes(node.gid(), 5)),
               std::runtime_error);
  EXPECT_NE(std::string_view(rdmapmd_error()).find("mtu=9000"), std::string::npos);

  ibv_gid remote = node.gid();
  ++remote.raw[12];
  EXPECT_THROW(bring_up(node.make_qp(), QpParams{}.attributes(remote, 5)), std::runtime_error);
  EXPECT_NE(std::string_view(rdmapmd_error()).find("gateway="), std::string::npos);
}

TEST_F(Devargs, EveryIcrcKernelOpensWithTheLimitsThatSrqUsersNeed) {
  for (const wire::IcrcKernel& kernel : wire::icrc_kernels()) {
    const Node node(good + ",icrc=" + kernel.name);
    EXPECT_GE(node.limits().max_srq_wr, 65'536);
    EXPECT_GE(node.limits().max_srq_sge, 64);
  }
}

}  // namespace
}  // namespace rdmapmd::test
