// Queues that the facade keeps apart for different threads, and queues that must work together all the same.
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <random>

#include "facade/cm.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

class Placement : public CmIds {
 protected:
  ibv_cq* make_cq(ibv_comp_channel* events = nullptr) {
    return non_null(ibv_create_cq(context, 256, nullptr, events, 0));
  }
  ibv_srq* make_srq() {
    ibv_srq_init_attr init{.attr = {128, 1}};
    return non_null(ibv_create_srq(pd, &init));
  }
  ibv_qp* make_qp(ibv_cq* send_cq, ibv_cq* recv_cq, ibv_srq* srq = nullptr) {
    ibv_qp_init_attr init{
        .send_cq = send_cq, .recv_cq = recv_cq, .srq = srq, .cap = {16, 16, 1, 1}, .qp_type = IBV_QPT_RC};
    return non_null(ibv_create_qp(pd, &init));
  }
  ibv_qp* make_qp_with_own_cq() {
    ibv_cq* own = make_cq();
    return make_qp(own, own);
  }
  ibv_qp* looped(ibv_qp* qp) { return connect_to_itself(qp, kAccess); }
  void connect_pair(ibv_qp* one, ibv_qp* other) {
    connect_to(one, other->qp_num, kAccess);
    connect_to(other, one->qp_num, kAccess);
  }

  static void post_receive(ibv_qp* qp) {
    ibv_recv_wr wr{}, *bad_wr = nullptr;
    check_ok(qp->srq != nullptr ? ibv_post_srq_recv(qp->srq, &wr, &bad_wr) : ibv_post_recv(qp, &wr, &bad_wr));
  }
  static void write_once(ibv_qp* qp) {
    check_ok(post(qp));
    ASSERT_EQ(next_completion(qp->send_cq).status, IBV_WC_SUCCESS);
  }

  // Returns true if `other` carries traffic while a post to `stalled` is held up by a fault in its WR.
  static bool works_during_a_post(ibv_qp* other, ibv_qp* stalled) {
    static std::atomic<bool> faulted, released;
    faulted = released = false;
    auto* wr = static_cast<ibv_send_wr*>(
        mmap(nullptr, sizeof(ibv_send_wr), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    *wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    check_ok(mprotect(wr, sizeof *wr, PROT_NONE));
    const auto before = std::signal(SIGSEGV, [](int) {
      for (faulted = true; !released;) usleep(100);
    });
    auto posted = std::async(std::launch::async, [=] {
      ibv_send_wr* bad_wr = nullptr;
      return ibv_post_send(stalled, wr, &bad_wr);
    });
    while (!faulted) std::this_thread::yield();
    auto traffic = std::async(std::launch::async, [other] {
      for (int i = 0; i < 100; ++i) write_once(other);
    });
    const bool works = traffic.wait_for(20s) == std::future_status::ready;
    check_ok(mprotect(wr, sizeof *wr, PROT_READ));
    released = true;
    check_ok(posted.get());
    traffic.get();
    next_completion(stalled->send_cq);
    std::signal(SIGSEGV, before);
    munmap(wr, sizeof *wr);
    return works;
  }

  // On a port, any group's RX queue may hold another's frames.
  bool is_on_a_port() {
    ibv_port_attr port{};
    check_ok(ibv_query_port(context, 1, &port));
    return port.lid == 0 && !is_soft_roce();
  }
  int lowest_free_fd() {
    const int fd = dup(context->async_fd);
    close(fd);
    return fd;
  }
};

TEST_F(Placement, QueuesThatOneThreadMakesForOthersShareNoLock) {
  if (is_on_a_port()) GTEST_SKIP() << "a stalled group may hold the frames of another";
  const std::array qps{looped(make_qp_with_own_cq()), looped(make_qp(make_cq(channel), make_cq(channel))),
                       looped(make_qp(make_cq(), make_cq(), make_srq()))};
  for (size_t i = 0; i < qps.size(); ++i)
    EXPECT_TRUE(works_during_a_post(qps[i], qps[(i + 1) % qps.size()])) << i;
}

TEST_F(Placement, AThreadDomainIsKeptApartFromAnyNumberOfOtherQueues) {
  if (is_on_a_port()) GTEST_SKIP() << "a stalled group may hold the frames of another";
  ibv_td_init_attr td_attr{};
  ibv_parent_domain_init_attr attr{.pd = pd, .td = ibv_alloc_td(context, &td_attr)};
  if (attr.td == nullptr) GTEST_SKIP() << "the device has no thread domains";
  std::vector<ibv_qp*> others;
  for (int i = 0; i < 20; ++i) others.push_back(looped(make_qp_with_own_cq()));
  pd = non_null(ibv_alloc_parent_domain(context, &attr));
  ibv_qp* own = looped(make_qp_with_own_cq());
  pd = attr.pd;
  for (int i = 0; i < 4; ++i) others.push_back(looped(make_qp_with_own_cq()));
  for (ibv_qp* other : others) ASSERT_TRUE(works_during_a_post(own, other));
}

TEST_F(Placement, QueuesAroundOneCqTakeNoMoreDescriptors) {
  write_once(looped(make_qp(cq, cq)));
  const int before = lowest_free_fd();
  for (int i = 0; i < 4; ++i) {
    make_cq();
    write_once(looped(make_qp(make_cq(), cq)));
    write_once(looped(make_qp(cq, make_cq(), make_srq())));
  }
  EXPECT_EQ(lowest_free_fd(), before);
}

TEST_F(Placement, TheQueuesOfAnEventLoopTakeNoMoreDescriptors) {
  ibv_qp* first = looped(make_qp(cq, cq));
  check_ok(ibv_req_notify_cq(cq, 0));
  write_once(first);
  void* unused = nullptr;
  check_ok(ibv_get_cq_event(channel, &cq, &unused));
  ibv_ack_cq_events(cq, 1);
  const int before = lowest_free_fd();
  for (int i = 0; i < 4; ++i) {
    ibv_cq* own = make_cq(channel);
    write_once(looped(make_qp(own, own)));
  }
  EXPECT_EQ(lowest_free_fd(), before);
}

TEST_F(Placement, UnrelatedQueuesWorkWhenDescriptorsAreScarce) {
  rlimit before{};
  check_ok(getrlimit(RLIMIT_NOFILE, &before));
  const rlimit scarce{static_cast<rlim_t>(lowest_free_fd()) + 48, before.rlim_max};
  check_ok(setrlimit(RLIMIT_NOFILE, &scarce));
  for (int i = 0; i < 20; ++i)
    std::async(std::launch::async, [this] { write_once(looped(make_qp_with_own_cq())); }).get();
  check_ok(setrlimit(RLIMIT_NOFILE, &before));
}

// 1,000 WRs in a row must each complete within three polls, which is too soon for the progress thread to
// wake.
TEST_F(Placement, APollAlsoDrivesTheLocalPeerOfItsQp) {
  if (is_soft_roce()) GTEST_SKIP() << "Soft-RoCE's work is done by the kernel's threads";
  ibv_qp* writer = make_qp_with_own_cq();
  connect_pair(writer, make_qp_with_own_cq());
  int quick_streak = 0;
  for (int i = 0; i < 100'000 && quick_streak < 1000; ++i) {
    check_ok(post(writer));
    int polls = 1;
    for (ibv_wc wc{}; ibv_poll_cq(writer->send_cq, 1, &wc) == 0;) ++polls;
    quick_streak = polls <= 3 ? quick_streak + 1 : 0;
  }
  EXPECT_EQ(quick_streak, 1000);
}

TEST_F(Placement, AnSrqKeepsTheReceivesAndTheLimitThatItHadBeforeItsFirstQp) {
  make_qp_with_own_cq();
  ibv_srq* srq = make_srq();
  for (uint64_t i = 0; i < 3; ++i) {
    ibv_sge sge{reinterpret_cast<uintptr_t>(&words[i]), 8, words_mr->lkey};
    ibv_recv_wr wr{.wr_id = i, .sg_list = &sge, .num_sge = 1}, *bad_wr = nullptr;
    check_ok(ibv_post_srq_recv(srq, &wr, &bad_wr));
  }
  ibv_srq_attr limit{.srq_limit = 1};
  check_ok(ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT));
  ibv_qp* qp = looped(make_qp(make_cq(), cq, srq));
  for (uint64_t i = 0; i < 3; ++i) {
    EXPECT_FALSE(becomes_readable(context->async_fd, 0));
    words[7] = 10 + i;
    ibv_sge sge{reinterpret_cast<uintptr_t>(&words[7]), 8, words_mr->lkey};
    ibv_send_wr wr{.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad_wr = nullptr;
    check_ok(ibv_post_send(qp, &wr, &bad_wr));
    EXPECT_EQ(next_completion(cq).wr_id, i);
    EXPECT_EQ(words[i], 10 + i);
  }
  EXPECT_TRUE(becomes_readable(context->async_fd));
}

// The CQ is armed before it has any QP, and again before it has the second.
TEST_F(Placement, ACqThatJoinsUnrelatedQueuesIsStillOneCq) {
  const std::array others{make_qp_with_own_cq(), make_qp_with_own_cq()};
  std::vector<ibv_qp*> qps;
  for (size_t i = 0; i < 6; ++i) {
    check_ok(ibv_req_notify_cq(cq, 0));
    if (i < others.size()) qps.push_back(looped(make_qp(cq, others[i]->recv_cq)));
    write_once(qps[i % 2]);
    ASSERT_TRUE(becomes_readable(channel->fd));
    void* unused = nullptr;
    check_ok(ibv_get_cq_event(channel, &cq, &unused));
    ibv_ack_cq_events(cq, 1);
    write_once(qps[0]);
    EXPECT_FALSE(becomes_readable(channel->fd, 0));
  }
  check_ok(ibv_resize_cq(cq, 512));
  check_ok(ibv_destroy_qp(qps[0]));
  EXPECT_EQ(ibv_destroy_cq(cq), EBUSY);
  write_once(qps[1]);
  check_ok(ibv_destroy_qp(qps[1]));
  EXPECT_EQ(ibv_destroy_cq(cq), 0);
}

// On shared memory, it is the sender of a message that signals the channel.
TEST_F(Placement, ACqThatJoinsUnrelatedQueuesGivesOneEventForEachArming) {
  const std::array others{make_qp_with_own_cq(), make_qp_with_own_cq()};
  const std::array qps{looped(make_qp(cq, others[0]->recv_cq)), looped(make_qp(cq, others[1]->recv_cq))};
  const auto send_once = [](ibv_qp* qp) {
    post_receive(qp);
    check_ok(post(qp, IBV_WR_SEND));
    for (ibv_cq* each : {qp->recv_cq, qp->send_cq}) ASSERT_EQ(next_completion(each).status, IBV_WC_SUCCESS);
  };
  for (size_t i = 0; i < 6; ++i) {
    check_ok(ibv_req_notify_cq(cq, 0));
    send_once(qps[i % 2]);
    ASSERT_TRUE(becomes_readable(channel->fd));
    void* unused = nullptr;
    check_ok(ibv_get_cq_event(channel, &cq, &unused));
    ibv_ack_cq_events(cq, 1);
    for (ibv_qp* qp : qps) send_once(qp);
    EXPECT_FALSE(becomes_readable(channel->fd, 0));
  }
}

TEST_F(Placement, EachOfManyConnectionsGetsItsOwnParametersAndStates) {
  rdma_cm_id* listener = make_listener(server_channel);
  for (uint8_t i = 0; i < 4; ++i) {
    rdma_cm_id* rejected = start_connect(listener);
    check_ok(rdma_reject(get_request(server_channel), nullptr, 0));
    expect_event(client_channel, RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(attributes_of(rejected->qp).qp_state, IBV_QPS_ERR);

    rdma_conn_param asked{.responder_resources = 4, .initiator_depth = 4, .retry_count = 7};
    rdma_conn_param granted{
        .responder_resources = static_cast<uint8_t>(1 << i % 3), .initiator_depth = 2, .rnr_retry_count = 7};
    rdma_cm_id* client = start_connect(listener, &asked);
    rdma_cm_id* server = establish(&granted);
    EXPECT_EQ(attributes_of(client->qp).max_rd_atomic, granted.responder_resources);
    EXPECT_EQ(attributes_of(server->qp).max_dest_rd_atomic, granted.responder_resources);
    EXPECT_EQ(attributes_of(server->qp).max_rd_atomic, 2);
    EXPECT_EQ(attributes_of(client->qp).min_rnr_timer, 0);
    EXPECT_EQ(attributes_of(server->qp).min_rnr_timer, rnr_timer_for_unlimited_retries());
    for (rdma_cm_id* id : {client, server}) write_once(id->qp);
    check_ok(rdma_disconnect(client));
    EXPECT_EQ(attributes_of(client->qp).qp_state, IBV_QPS_ERR);
    expect_event(server_channel, RDMA_CM_EVENT_DISCONNECTED);
    check_ok(rdma_disconnect(server));
    expect_event(client_channel, RDMA_CM_EVENT_DISCONNECTED);
    for (rdma_cm_id* id : {client, server}) destroy(id);
  }
}

// Each thread creates QPs on any of the queues, while the others already send, and polls every CQ.
TEST_F(Placement, RandomTopologiesLoseNoCompletion) {
  constexpr int kWorkers = 3, kPairs = 3, kSends = 8;
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    std::vector<ibv_cq*> cqs(2 + seed);
    std::ranges::generate(cqs, [this] { return make_cq(); });
    const std::array<ibv_srq*, 6> srqs{make_srq(), make_srq(), make_srq()};
    std::atomic<int> missing = 2 * kWorkers * kPairs * kSends;
    const auto work = [&](unsigned own_seed) {
      std::minstd_rand random(own_seed);
      const auto any = [&random](const auto& all) { return all[random() % all.size()]; };
      std::vector<ibv_qp*> qps;
      for (int pair = 0; pair < kPairs; ++pair) {
        ibv_qp* sender = qps.emplace_back(make_qp(any(cqs), any(cqs), any(srqs)));
        ibv_qp* receiver = qps.emplace_back(make_qp(any(cqs), any(cqs), any(srqs)));
        connect_pair(sender, receiver);
        for (int i = 0; i < kSends; ++i) post_receive(receiver), check_ok(post(sender, IBV_WR_SEND));
      }
      for (std::array<ibv_wc, 3> wcs{}; missing > 0; std::this_thread::yield())
        for (int found = ibv_poll_cq(any(cqs), wcs.size(), wcs.data()); found-- > 0; --missing)
          EXPECT_EQ(wcs[static_cast<size_t>(found)].status, IBV_WC_SUCCESS);
      for (ibv_qp* qp : qps) check_ok(ibv_destroy_qp(qp));
    };
    std::vector<std::future<void>> running;
    for (unsigned i = 1; i <= kWorkers; ++i)
      running.push_back(std::async(std::launch::async, work, seed * kWorkers + i));
    for (auto& each : running) each.get();
    EXPECT_EQ(missing, 0);
    for (ibv_srq* srq : srqs) check_ok(srq != nullptr ? ibv_destroy_srq(srq) : 0);
    for (ibv_cq* each : cqs) check_ok(ibv_destroy_cq(each));
  }
}

}  // namespace
}  // namespace rdmapmd::test
