// The data path: register accesses, inline data, counter wrap-around, doorbells, and waking a poll group.
#include <poll.h>

#include "cards.h"
#include "support/short_run.h"

namespace rdmapmd::test {
namespace {

class DataPath : public EachCardType {
 protected:
  static int prepare_to_sleep(rdmapmd_group* group) {
    rdmapmd_wait wait{};
    for (int i = 0; i < 2; ++i) {
      rdmapmd_progress(group);
      rdmapmd_prepare_wait(group, &wait);
    }
    EXPECT_FALSE(is_readable(wait.fd));
    return wait.fd;
  }

  static bool is_readable(int fd) {
    pollfd watched{fd, POLLIN};
    return poll(&watched, 1, 0) == 1;
  }

  void pump() {
    for (int i = 0; i < 8; ++i) fabric->pump();
  }
};
RDMAPMD_FOR_CARDS(DataPath, kPro, kLx, kCx6);

TEST_P(DataPath, ReadsNoRegisterAndRingsOneDoorbellPerBurst) {
  rdmapmd_srq* srq = b.make_srq(32);
  const Pair pair = connect(srq);
  const auto accesses = [this](Side side) {
    return std::pair(card(side).register_reads, card(side).doorbells);
  };
  const auto at_a = accesses(Side::a);
  const auto at_b = accesses(Side::b);

  const std::array<ibv_recv_wr, 32> receives{};
  ASSERT_EQ(rdmapmd_post_srq_recv(srq, receives.data(), receives.size()), 32);
  const std::vector sends(16, SendWr{}.to_wr());
  ASSERT_EQ(rdmapmd_post_send(pair.a, sends.data(), 16, RDMAPMD_MORE), 16);
  ASSERT_EQ(rdmapmd_post_send(pair.a, sends.data(), 16, 0), 16);
  pump();
  std::array<ibv_wc, 32> completions{};
  for (rdmapmd_cq* cq : {a.cq, b.cq})
    EXPECT_EQ(rdmapmd_poll_cq(cq, completions.data(), completions.size()), 32);

  EXPECT_EQ(accesses(Side::a), std::pair(at_a.first, at_a.second + 1));
  EXPECT_EQ(accesses(Side::b), at_b);
}

TEST_P(DataPath, CarriesInlineDataOfEverySize) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) {
    rdmapmd_qp_init init = a.qp_init();
    init.cap = {.max_send_wr = 1, .max_send_sge = 2, .max_inline_data = a.info.max_inline_data};
    const bool datagrams = type == IBV_QPT_UD;
    const Pair pair =
        datagrams ? Pair{a.make_ud_qp(init), b.make_ud_qp()} : connect({a.make_qp(init), b.make_qp()});
    ibv_ah* handle = datagrams ? a.make_ah(b.gid()) : nullptr;
    const Buffer& to = b.make_buffer(1024);
    for (size_t size = 0; size <= a.info.max_inline_data; ++size) {
      const Buffer from(size + 1);
      post_recv(pair.b, 1, {to.all()});
      ASSERT_EQ(run(pair, {.sg_list = {from.sge(0, size / 3), from.sge(size / 3, size - size / 3)},
                           .remote = {rdmapmd_qp_num(pair.b), kQkey},
                           .flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED,
                           .ah = handle}),
                IBV_WC_SUCCESS);
      const size_t start = datagrams ? 40 : 0;
      ASSERT_EQ(to.slice(start, completion(b.cq).byte_len - start), from.slice(0, size));
    }
  }
}

TEST_P(DataPath, WqeCountersWrapAt16Bits) {
  RDMAPMD_SKIP_IF_SHORT_AND_SANITIZED("it sends 140,000 messages");
  rdmapmd_srq* srq = b.make_srq(64);
  for (const Pair pair : {connect(), connect(srq)}) {
    for (uint64_t id = 0; id < 70'000;) {
      Outcomes due;
      for (; due.size() < 50; due.push_back({id++})) {
        ASSERT_EQ(
            attributes_of(pair.b).cap.max_recv_wr != 0 ? try_post_recv(pair.b, id) : try_post_recv(srq, id),
            0);
        post(pair.a, {.id = id, .flags = due.size() == 49 ? unsigned{IBV_SEND_SIGNALED} : 0}, RDMAPMD_MORE);
      }
      ASSERT_EQ(outcomes(b.cq, due.size()), due);
      ASSERT_EQ(outcomes(a.cq, 1), Outcomes{due.back()});
    }
  }
}

TEST_P(DataPath, SendsMoreWqesThanOneDoorbellCanCount) {
  constexpr uint64_t kBurst = 1024;
  rdmapmd_qp_init init = a.qp_init();
  init.cap.max_send_wr = kBurst;
  const Pair pair = connect({a.make_qp(init), b.make_qp()});
  for (int round = 0; round < 3; ++round) {
    Outcomes due;
    for (uint64_t id = 0; id < kBurst; due.push_back({id++}))
      post(pair.a,
           {.id = id,
            .opcode = IBV_WR_RDMA_WRITE,
            .flags = IBV_SEND_SIGNALED | (id % 255 == 0 ? unsigned{IBV_SEND_FENCE} : 0)},
           RDMAPMD_MORE);
    ASSERT_EQ(outcomes(a.cq, kBurst), due);
  }
}

TEST_P(DataPath, EventsOfManyQpsWaitUntilTheyAreRead) {
  rdmapmd_srq* srq = a.make_srq(4);
  std::vector<rdmapmd_qp*> qps(300);
  for (rdmapmd_qp*& qp : qps) qp = a.make_ud_qp(srq);
  for (rdmapmd_qp* qp : qps) move_to(qp, IBV_QPS_ERR);
  EXPECT_EQ(a.events().size(), qps.size());
}

// The completion EQ has an entry for each of the 1,024 CQs.
TEST_P(DataPath, NotificationsOutnumberTheEntriesOfAnEq) {
  const Pair pair = connect();
  for (int round = 0; round < 1100; ++round) {
    rdmapmd_req_notify_cq(a.cq, 0);
    post(pair.a, {.opcode = IBV_WR_RDMA_WRITE});
    void* context = nullptr;
    until([&] { return rdmapmd_poll_notifications(a.group, &context, 1) == 1; });
    ibv_wc wc{};
    ASSERT_EQ(rdmapmd_poll_cq(a.cq, &wc, 1), 1);
  }
}

TEST_P(DataPath, AnArmedCqWakesOnlyItsOwnGroup) {
  rdmapmd_group* second = b.make_group();
  rdmapmd_qp_init init = b.qp_init();
  init.send_cq = init.recv_cq = b.make_cq(8, second);
  const Pair pair = connect({a.make_qp(), check(b.try_make(init, second))});
  for (int round = 0; round < 6; ++round) {
    post_recv(pair.b, 1);
    rdmapmd_req_notify_cq(init.recv_cq, 0);
    const std::pair event_fds{prepare_to_sleep(b.group), prepare_to_sleep(second)};
    post(pair.a, {.flags = 0});
    pump();
    EXPECT_FALSE(is_readable(event_fds.first));
    EXPECT_TRUE(is_readable(event_fds.second));
    void* context = nullptr;
    EXPECT_EQ(rdmapmd_poll_notifications(second, &context, 1), 1);
    EXPECT_EQ(outcomes(init.recv_cq, 1), Outcomes{{1}});
  }
}

TEST_P(DataPath, SmpsArpAndPortEventsWakeTheLeadGroup) {
  for (int round = 0; round < 6; ++round) {
    const int event_fd = prepare_to_sleep(b.group);
    if (model::SubnetManager& manager = cards().manager(Side::b); round % 2 != 0)
      card(Side::b).set_link(false), fabric->pump(), card(Side::b).set_link(true);
    else if (b.is_infiniband())
      manager.send(manager.request(model::SubnetManager::kNodeInfo));
    else
      a.make_ah(gid_of("192.0.2." + std::to_string(10 + round)));
    pump();
    EXPECT_TRUE(is_readable(event_fd)) << round;
  }
}

}  // namespace

}  // namespace rdmapmd::test
