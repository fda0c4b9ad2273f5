// Devices, poll groups, CQs, and the lifetimes of objects.
#include <set>

#include "conformance.h"

namespace rdmapmd::test {
namespace {

class Devices : public Conformance {};
RDMAPMD_FOR_EVERY_DRIVER(Devices);

TEST_P(Devices, DescribeTheirPorts) {
  ibv_port_attr port{};
  ASSERT_EQ(rdmapmd_query_port(a.device, 1, &port), 0);
  EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
  EXPECT_LE(port.active_mtu, port.max_mtu);

  ibv_gid_entry gid{};
  EXPECT_EQ(rdmapmd_query_gid(a.device, 1, static_cast<uint32_t>(port.gid_tbl_len), &gid), -EINVAL);
  EXPECT_EQ(rdmapmd_query_port(a.device, 0, &port), -EINVAL);
  EXPECT_EQ(rdmapmd_query_port(a.device, a.limits().phys_port_cnt + 1, &port), -EINVAL);
}

TEST_P(Devices, RefuseToDestroyAnObjectThatIsInUse) {
  rdmapmd_pd* pd = a.make_pd();
  const Buffer& buffer = a.make_buffer(8, kAllAccess, pd);
  a.make_qp();
  for (const void* used : std::initializer_list<void*>{a.device, a.group, a.pd, a.cq, pd})
    EXPECT_EQ(a.destroy(used), -EBUSY);
  EXPECT_EQ(a.destroy(buffer.mr), 0);
  EXPECT_EQ(a.destroy(pd), 0);
}

TEST_P(Devices, RefuseNullArgumentsWithAMessage) {
  EXPECT_EQ(errno_of(rdmapmd_open(nullptr)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_alloc_pd(nullptr)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_create_group(nullptr)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_create_cq(a.group, nullptr)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_create_srq(a.group, nullptr)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_create_qp(a.group, nullptr)), EINVAL);
  EXPECT_EQ(rdmapmd_query_device(a.device, nullptr), -EINVAL);
  EXPECT_EQ(rdmapmd_destroy_qp(nullptr), -EINVAL);
  EXPECT_STREQ(rdmapmd_error(), "the QP is NULL");
}

TEST_P(Devices, TakeALongerInitStructOnlyIfItsNewFieldsAreZero) {
  struct {
    rdmapmd_cq_init known;
    uint64_t added;
  } init{{.size = sizeof init, .entries = 1}, 0};
  EXPECT_EQ(rdmapmd_destroy_cq(rdmapmd_create_cq(a.group, &init.known)), 0);
  init.added = 1;
  EXPECT_EQ(errno_of(rdmapmd_create_cq(a.group, &init.known)), EOPNOTSUPP);
  init.known.size = 0;
  EXPECT_EQ(errno_of(rdmapmd_create_cq(a.group, &init.known)), EINVAL);
}

TEST_P(Devices, RefuseQueuesBeyondTheirLimits) {
  for (const int entries : {0, a.limits().max_cqe + 1}) {
    rdmapmd_cq_init init{.size = sizeof init, .entries = static_cast<uint32_t>(entries)};
    EXPECT_EQ(errno_of(rdmapmd_create_cq(a.group, &init)), EINVAL);
  }
  for (const auto size : {&ibv_qp_cap::max_send_wr, &ibv_qp_cap::max_recv_wr, &ibv_qp_cap::max_send_sge,
                          &ibv_qp_cap::max_recv_sge, &ibv_qp_cap::max_inline_data}) {
    rdmapmd_qp_init init = a.qp_init();
    init.cap.*size = UINT32_MAX;
    EXPECT_EQ(errno_of(a.try_make(init)), EINVAL);
  }
}

TEST_P(Devices, KeepAQpItsCqsAndItsSrqInOnePollGroup) {
  rdmapmd_group* other = a.make_group();
  rdmapmd_cq* other_cq = a.make_cq(8, other);
  for (const auto cq : {&rdmapmd_qp_init::send_cq, &rdmapmd_qp_init::recv_cq}) {
    rdmapmd_qp_init init = a.qp_init();
    init.*cq = other_cq;
    EXPECT_EQ(errno_of(a.try_make(init)), EINVAL);
  }
  rdmapmd_qp_init init = a.qp_init(a.make_srq(1));
  init.send_cq = init.recv_cq = other_cq;
  EXPECT_EQ(errno_of(a.try_make(init, other)), EINVAL);
  init = a.qp_init();
  init.pd = b.pd;
  EXPECT_EQ(errno_of(a.try_make(init)), EINVAL);
}

TEST_P(Devices, CarryTrafficForTwoPollGroupsThatShareAnMr) {
  rdmapmd_group* group = b.make_group();
  rdmapmd_qp_init init = b.qp_init();
  init.send_cq = init.recv_cq = b.make_cq(8, group);
  const Pair second = connect({a.make_qp(), check(b.try_make(init, group))});
  const Pair first = connect();
  const Buffer& from = a.make_buffer(6000);
  const Buffer& to = b.make_buffer(6000);

  post_recv(first.b, 1, {to.sge(0, 3000)});
  post_recv(second.b, 2, {to.sge(3000, 3000)});
  EXPECT_EQ(run(first, {.sg_list = {from.sge(0, 3000)}}), IBV_WC_SUCCESS);
  EXPECT_EQ(run(second, {.sg_list = {from.sge(3000, 3000)}}), IBV_WC_SUCCESS);
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
  EXPECT_EQ(outcomes(init.recv_cq, 1), Outcomes{{2}});
  EXPECT_EQ(to.bytes, from.bytes);
}

TEST_P(Devices, HaveABoundedNumberOfPollGroups) {
  for (uint32_t i = 1; i < a.info.max_groups; ++i) a.make_group();
  EXPECT_EQ(errno_of(rdmapmd_create_group(a.device)), ENOMEM);
}

TEST_P(Devices, CountTrafficInXstatsWithDistinctNamesUntilReset) {
  EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  std::vector<rdmapmd_xstat> xstats(static_cast<size_t>(rdmapmd_xstats_get(a.device, nullptr, 0)));
  const auto total = [&] {
    check(rdmapmd_xstats_get(a.device, xstats.data(), static_cast<unsigned>(xstats.size())));
    uint64_t sum = 0;
    for (const rdmapmd_xstat& xstat : xstats) sum += xstat.value;
    return sum;
  };
  EXPECT_GT(total(), 0U);
  std::set<std::string> names;
  for (const rdmapmd_xstat& xstat : xstats) names.insert(xstat.name);
  EXPECT_EQ(names.size(), xstats.size());
  ASSERT_EQ(rdmapmd_xstats_reset(a.device), 0);
  EXPECT_EQ(total(), 0U);
}

TEST_P(Devices, FailTheSenderOfAMessageThatOverranTheCq) {
  RDMAPMD_NEEDS_IB_TRANSPORT("transport ACKs");
  rdmapmd_cq_init small{.size = sizeof small, .entries = 2};
  rdmapmd_qp_init init = b.qp_init();
  init.recv_cq = check(rdmapmd_create_cq(b.group, &small));
  const Pair pair = connect({a.make_qp(), b.make_qp(init)});
  // Linux reports one entry fewer than an mlx5 CQ has, and so do we.
  const uint32_t room = small.entries + (std::string_view(b.info.driver) == "mlx5" ? 1 : 0);
  for (uint32_t i = 0; i <= room; ++i) {
    post_recv(pair.b, i);
    EXPECT_EQ(run(pair, {}) == IBV_WC_SUCCESS, i < room);
  }
  EXPECT_EQ(b.events(), (Events{{IBV_EVENT_CQ_ERR, init.recv_cq}, {IBV_EVENT_QP_FATAL, pair.b}}));
  EXPECT_EQ(completions(init.recv_cq, room).size(), room);
  EXPECT_EQ(b.destroy(pair.b), 0);
  EXPECT_EQ(rdmapmd_destroy_cq(init.recv_cq), 0);
}

TEST_P(Devices, BoundACallersSleepByTheAckTimeout) {
  const Pair pair = connect({.timeout = 18});
  cable().script(Side::a, {}, lose);
  post(pair.a, {});
  rdmapmd_wait wait{};
  rdmapmd_prepare_wait(a.group, &wait);
  const bool wakes_in_time = wait.timeout_ns >= 0 && wait.timeout_ns <= int64_t{4096} << 18;
  EXPECT_TRUE(wakes_in_time);
}

}  // namespace
}  // namespace rdmapmd::test
