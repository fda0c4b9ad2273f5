// The SRQ's handling of receives that complete out of order. cxgb4::SrqRing explains holes and parking.
#include <deque>
#include <random>

#include "cxgb4/srq_ring.h"
#include "t6_pair.h"

namespace rdmapmd::test {
namespace {

// Drives an SrqRing with random posts and completions. Plain containers stand for the card and the
// application.
class RingTrial {
 public:
  explicit RingTrial(unsigned seed) : random_(seed) {}

  void run() {
    for (int step = 0; step < 3000; ++step) {
      const auto choice = random_() % 8;
      if (choice < 3 && ring_.room() != 0)
        post();
      else if (choice < 6)
        take();
      else
        complete();  // this stands for a flush too
      ASSERT_EQ(ring_.room(), ring_.capacity() - unreturned_.size());
    }
    while (!at_card_.empty() || !held_.empty()) take(), complete();
    EXPECT_EQ(unreturned_, std::set<uint64_t>{});
  }

 private:
  void post() {
    ibv_sge sge{.addr = ++posted_};
    const ibv_recv_wr wr{.wr_id = posted_, .sg_list = &sge, .num_sge = 1};
    unreturned_.insert(posted_);
    if (ring_.parks()) return ring_.park(wr);
    ring_.occupy(wr.wr_id);
    write_wqe(wr);
  }

  void write_wqe(const ibv_recv_wr& wr) {
    const uint32_t slot = written_++ % kEntries;
    EXPECT_EQ(wr.sg_list->addr, written_);
    EXPECT_TRUE(in_slot_.emplace(slot, wr.wr_id).second) << "slot " << slot << " is overwritten";
    at_card_.push_back(slot);
  }

  void take() {
    if (at_card_.empty()) return;
    held_.push_back(at_card_.front());
    at_card_.pop_front();
  }

  void complete() {
    if (held_.empty()) return;
    const auto which = held_.begin() + static_cast<ptrdiff_t>(random_() % held_.size());
    const uint32_t slot = *which;
    held_.erase(which);
    const uint64_t due = in_slot_.extract(slot).mapped();
    const uint32_t before = written_;
    int doorbells = 0;
    EXPECT_TRUE(ring_.is_outstanding(slot));
    EXPECT_EQ(
        ring_.release(slot, [this](const ibv_recv_wr& wr) { write_wqe(wr); }, [&] { ++doorbells; }), due);
    EXPECT_EQ(doorbells, written_ != before ? 1 : 0);
    EXPECT_EQ(unreturned_.erase(due), 1U);
  }

  static constexpr uint32_t kEntries = 16;
  std::minstd_rand random_;
  cxgb4::SrqRing ring_{kEntries};
  uint32_t posted_ = 0, written_ = 0;
  std::set<uint64_t> unreturned_;
  std::map<uint32_t, uint64_t> in_slot_;
  std::deque<uint32_t> at_card_, held_;
};

TEST(SrqRing, ReturnsEachIdOnceInAnyOrderAndHasTheRoomThatItReports) {
  for (unsigned seed = 1; seed <= 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RingTrial(seed).run();
  }
}

class SrqHoles : public T6Pair {
 protected:
  SrqHoles() {
    while (try_post_recv(srq, posted, {to.all()}) == 0) ++posted;
  }

  // Sends `count` messages, and posts each consumed receive again under a new wr_id.
  void deliver(Pair pair, uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) {
      ASSERT_EQ(run(pair, {}), IBV_WC_SUCCESS);
      ASSERT_EQ(completion(b.cq).status, IBV_WC_SUCCESS);
      post_recv(srq, posted++, {to.all()});
    }
  }

  rdmapmd_srq* srq = b.make_srq(15);
  uint64_t posted = 0;
  const Pair slow = connect(srq), quick = connect(srq);
};

TEST_F(SrqHoles, ParkNewReceivesAndPostThemWithOneDoorbellWhenTheyClose) {
  stall(slow);
  deliver(quick, 14);
  EXPECT_EQ(b.xstat("srq_parked_receives"), 14U);
  EXPECT_EQ(try_post_recv(srq, 0), ENOMEM);
  cable().release(Side::a);
  settle();
  card(Side::b).doorbells = 0;
  ibv_wc wc{};
  ASSERT_EQ(rdmapmd_poll_cq(b.cq, &wc, 1), 1);
  EXPECT_EQ(std::tuple(wc.wr_id, card(Side::b).doorbells), std::tuple(0, 1));
  deliver(quick, 40);
}

TEST_F(SrqHoles, ThatStayOpenExhaustTheRqesAndTerminateTheNextSender) {
  stall(slow);
  deliver(quick, 14);
  EXPECT_TRUE(is_refused(quick, {}, {}));
  EXPECT_EQ(b.xstat("rx_no_receive"), 1U);
  EXPECT_EQ(b.events(), (Events{{IBV_EVENT_QP_FATAL, quick.b}, {IBV_EVENT_QP_LAST_WQE_REACHED, quick.b}}));
  move_to(slow.b, IBV_QPS_ERR);
  EXPECT_EQ(outcomes(b.cq, 1), (Outcomes{{0, IBV_WC_WR_FLUSH_ERR}}));
  EXPECT_EQ(completion(a.cq).status, IBV_WC_WR_FLUSH_ERR);
  cable().release(Side::a);
  deliver(connect(srq), 40);
}

// The model's abort carries the SRQ index on one of the two connections, and omits it on the other.
TEST_F(SrqHoles, CloseWhenAPeerAbortsInMidMessage) {
  stall(slow);
  stall(quick);
  cable().set_filter(Side::a, nullptr);
  card(Side::b).abort_connections();
  const Outcomes flushed = outcomes(b.cq, 2);
  EXPECT_TRUE(
      std::ranges::is_permutation(flushed, Outcomes{{0, IBV_WC_WR_FLUSH_ERR}, {1, IBV_WC_WR_FLUSH_ERR}}));
  EXPECT_EQ(b.events().size(), 2U);
  completions(a.cq, 2);
  deliver(connect(srq), 40);
}

TEST_F(SrqHoles, DoNotKeepWqesOfTwoDescriptorsFromWrappingAroundTheRing) {
  srq = b.make_srq(15, 4);
  const Pair pair = connect(srq);
  for (uint64_t id = 0; id < 60; ++id) {
    std::ranges::fill(to.bytes, 0);
    std::vector<ibv_sge> sges{to.sge(0, 1), to.sge(1, 2), to.sge(3, 3), to.sge(6, 4090)};
    post_recv(srq, id, id % 7 == 0 ? std::vector{to.all()} : sges);
    ASSERT_EQ(run(pair, {.sg_list = {from.all()}}), IBV_WC_SUCCESS);
    ASSERT_EQ(outcomes(b.cq, 1), Outcomes{{id}});
    ASSERT_EQ(to.bytes, from.bytes);
  }
}

}  // namespace
}  // namespace rdmapmd::test
