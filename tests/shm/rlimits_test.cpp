// A process that runs into RLIMIT_AS or RLIMIT_NOFILE.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <rte_errno.h>
#include <fstream>

#include "support/connecting.h"
#include "support/forked.h"
#include "support/require.h"
#include "support/resource_usage.h"
#include "support/sleeping.h"

namespace rdmapmd::test {
namespace {

void set_rlimit(int resource, rlim_t value) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  setrlimit(resource, &limit);
}

bool carries_a_write(Node& node, const Pair& pair) {
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE});
  return next_completion(node).status == IBV_WC_SUCCESS;
}

TEST(Rlimits, OnMemoryRefuseNewQueuesAndLeaveTheOldOnesWorking) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "ASan needs more address space than any RLIMIT_AS allows";
#endif
  Forked limited([] {
    Node node(fmt::format("shm,name=test{}", getpid()));
    const Pair pair{node.make_qp(), node.make_qp()};
    bring_up(pair.a, QpParams{}.attributes(node.gid(), rdmapmd_qp_num(pair.b)));
    bring_up(pair.b, QpParams{}.attributes(node.gid(), rdmapmd_qp_num(pair.a)));
    require(carries_a_write(node, pair), "a write works without a limit");
    std::vector<rdmapmd_qp*> made;
    made.reserve(1 << 16);
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    set_rlimit(RLIMIT_AS, pages * static_cast<rlim_t>(getpagesize()) + (32 << 20));

    rdmapmd_cq_init largest{.size = sizeof largest, .entries = static_cast<uint32_t>(node.limits().max_cqe)};
    rdmapmd_qp_init init = node.qp_init();
    require(errno_of(rdmapmd_create_cq(node.group, &largest)) == ENOMEM, "a large CQ is refused");
    while (rdmapmd_qp* qp = rdmapmd_create_qp(node.group, &init)) made.push_back(qp);
    require(rte_errno == ENOMEM && std::string_view(rdmapmd_error()).starts_with("out of memory"),
            "the error names the cause");
    require(carries_a_write(node, pair), "traffic goes on");
    for (rdmapmd_qp* qp : made) check(rdmapmd_destroy_qp(qp));
    return node.make_qp() != nullptr;
  });
  EXPECT_TRUE(limited.succeeds());
}

TEST(Rlimits, OnDescriptorsFailACallWithEmfileAndLeakNone) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan needs descriptors of its own to check a type";
#endif
  Node node(fmt::format("shm,name=test{}", getpid()));
  rdmapmd_cm* cm = node.make_cm();
  const SocketAddress address(node.gid());
  const std::vector<std::function<int()>> calls{
      [&] { return errno_of(node.try_xrcd()); }, [&] { return -rdmapmd_cm_bind(cm, address); },
      [&] {
        rdmapmd_group* group = rdmapmd_create_group(node.device);
        return group != nullptr ? rdmapmd_destroy_group(group) : rte_errno;
      }};
  for (const auto& call : calls) {
    const ptrdiff_t before = open_descriptors();
    // The count includes the descriptor through which /proc/self/fd is read.
    for (auto limit = static_cast<rlim_t>(before) - 1;; ++limit) {
      set_rlimit(RLIMIT_NOFILE, limit);
      const int error = call();
      set_rlimit(RLIMIT_NOFILE, RLIM_INFINITY);
      if (error == 0) break;
      ASSERT_EQ(error, EMFILE) << rdmapmd_error();
      ASSERT_EQ(open_descriptors(), before);
    }
  }
}

}  // namespace
}  // namespace rdmapmd::test
