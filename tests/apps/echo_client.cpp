// Tests the srq_echo example, whose path is in $SRQ_ECHO, as its client over a memif port.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rte_dev.h>
#include <unistd.h>

#include "support/child.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {
namespace {

TEST(SrqEcho, ReturnsEachMessageOnItsConnection) {
  const std::string memif = fmt::format("net_memif0,socket=/rdmapmd-echo-{}", getpid());
  ASSERT_EQ(rte_dev_probe((memif + ",role=server").c_str()), 0);
  Node node("roce,port=net_memif0,ip=192.0.2.2/24");
  const std::array qps{node.make_qp(), node.make_qp(), node.make_qp()};

  std::vector<std::string> command{std::getenv("SRQ_ECHO"),
                                   "--lcores=0@(0-1)",
                                   "--no-pci",
                                   "--no-huge",
                                   "--no-shconf",
                                   "-m",
                                   "128",
                                   "--no-telemetry",
                                   "--vdev",
                                   memif,
                                   "--",
                                   "roce,port=0,ip=192.0.2.1/24",
                                   "::ffff:192.0.2.2"};
  for (rdmapmd_qp* qp : qps) command.push_back(std::to_string(rdmapmd_qp_num(qp)));
  Child server(command);
  ibv_gid gid = node.gid();
  gid.raw[15] = 1;
  for (rdmapmd_qp* qp : qps) {
    const auto number = static_cast<uint32_t>(std::stoul(server.read_line().substr(sizeof "QP")));
    bring_up(qp, QpParams{.psn = 0, .timeout = 18}.attributes(gid, number));
  }

  const Buffer& out = node.make_buffer(4096);
  for (size_t size = 1; size <= out.bytes.size(); size += 13) {
    const Buffer& in = node.make_buffer(size);
    rdmapmd_qp* qp = qps.at(size % qps.size());
    post_recv(qp, size, {in.all()});
    post(qp, {.sg_list = {out.sge(0, size)}, .flags = 0});
    ibv_wc wc{};
    repeat_until([] {}, [&] { return rdmapmd_poll_cq(node.cq, &wc, 1) == 1; });
    ASSERT_EQ((Outcome{wc.wr_id, wc.status}), Outcome{size});
    ASSERT_EQ(in.bytes, out.slice(0, size));
  }
}

}  // namespace
}  // namespace rdmapmd::test
