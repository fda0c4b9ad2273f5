// Reads from a card, which answers four times faster than we poll, into an RX ring that drops what it cannot
// hold.
#include <gtest/gtest.h>

#include "sim/host.h"
#include "support/emulation.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

struct Reads {
  uint8_t qps;
  uint32_t size;
  uint8_t max_rd_atomic;
  uint8_t dead_qps = 0;  // this many QPs, from the first on, get no response
};

class FastResponder {
 public:
  explicit FastResponder(const Reads& reads) : reads_(reads) {
    card_.is_foreign = true;
    host_.scheduler.limit_reads(kRingSize / 2);
    for (uint8_t number = 0; number < reads.qps; ++number) {
      const ibv_qp_attr attributes{.path_mtu = IBV_MTU_1024,
                                   .dest_qp_num = number,
                                   .max_rd_atomic = reads.max_rd_atomic,
                                   .max_dest_rd_atomic = reads.max_rd_atomic,
                                   .timeout = 18,
                                   .retry_cnt = 7};
      qps_.push_back(&host_.connect(number, attributes));
      if (number >= reads.dead_qps) card_.connect(number, attributes);
      for (int i = 0; i < 4; ++i) post(number);
    }
  }

  // Returns the share of polls that brought new data. Each poll can take one frame.
  double run(Time duration) {
    uint64_t polls = 0;
    for (Time now = kFrameTime; now < duration; now += kFrameTime) {
      run_card(now);
      if (now / kFrameTime % 4 != 0) continue;
      ++polls;
      poll(now);
    }
    uint64_t received = 0;
    for (const transport::QueuePair* qp : qps_) received += qp->unacknowledged_psn().value();
    return static_cast<double>(received) / static_cast<double>(polls);
  }

  [[nodiscard]] uint32_t least_received() const {
    uint32_t least = UINT32_MAX;
    for (const auto* qp : std::span(qps_).subspan(reads_.dead_qps))
      least = std::min(least, qp->unacknowledged_psn().value());
    return least;
  }

  uint64_t dropped = 0;

 private:
  static constexpr size_t kRingSize = 1024;
  static constexpr Time kFrameTime = 90ns;  // at 100 Gb/s
  static constexpr Time kLatency = 3us;

  void post(uint32_t number) {
    const ibv_send_wr wr{.wr_id = number,
                         .sg_list = &local_,
                         .num_sge = 1,
                         .opcode = IBV_WR_RDMA_READ,
                         .send_flags = IBV_SEND_SIGNALED,
                         .wr = {.rdma = {remote_.addr, remote_.lkey}}};
    int error = 0;
    ASSERT_EQ(qps_[number]->post_send({&wr, 1}, error), 1U);
  }

  void run_card(Time now) {
    for (; !to_card_.empty() && to_card_.front().first <= now; to_card_.pop_front())
      card_.deliver(to_card_.front().second, now);
    if (built_.empty()) std::ranges::move(card_.emit(now), std::back_inserter(built_));
    if (!built_.empty()) {
      to_host_.emplace_back(now + kLatency, std::move(built_.front()));
      built_.pop_front();
    }
    for (; !to_host_.empty() && to_host_.front().first <= now; to_host_.pop_front()) {
      if (ring_.size() < kRingSize)
        ring_.push_back(std::move(to_host_.front().second));
      else
        ++dropped;
    }
  }

  void poll(Time now) {
    if (!ring_.empty()) {
      host_.deliver(ring_.front(), now);
      ring_.pop_front();
    }
    host_.scheduler.run_timers(now);
    for (const ibv_wc& wc : host_.poll()) {
      ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
      post(static_cast<uint32_t>(wc.wr_id));
    }
    if (!host_.scheduler.has_output()) return;
    for (Frame& frame : host_.emit(now)) to_card_.emplace_back(now + kLatency, std::move(frame));
  }

  const Reads reads_;
  Host host_{0, 1}, card_{1, 1};
  ibv_sge local_ = host_.allocate(reads_.size), remote_ = card_.allocate(reads_.size);
  std::vector<transport::QueuePair*> qps_;
  std::deque<std::pair<Time, Frame>> to_card_, to_host_;
  std::deque<Frame> built_, ring_;
};

TEST(FastResponder, ReadsKeepMostOfWhatWeCanTake) {
  RDMAPMD_SKIP_IF_EMULATED("it takes minutes");
  for (const Reads& reads : {Reads{1, 8 << 20, 16}, Reads{1, 8 << 20, 2}, Reads{1, 8 << 20, 1},
                             Reads{8, 1 << 20, 16}, Reads{64, 1 << 20, 1}, Reads{200, 64 << 10, 16}}) {
    FastResponder test(reads);
    const double share = test.run(10ms);
    std::cout << int{reads.qps} << " QPs, " << reads.size << " bytes, max_rd_atomic "
              << int{reads.max_rd_atomic} << ": " << share << " of what we can take\n";
    EXPECT_GE(share, 0.85);
    EXPECT_EQ(test.dropped, 0U);
    EXPECT_GT(test.least_received(), 0U) << "a QP never got its turn";
  }
}

TEST(FastResponder, PeersThatDoNotAnswerHoldUpOtherReadsOnlyBriefly) {
  RDMAPMD_SKIP_IF_EMULATED("it takes minutes");
  EXPECT_GE(FastResponder({.qps = 4, .size = 1 << 20, .max_rd_atomic = 16, .dead_qps = 2}).run(20ms), 0.7);
}

}  // namespace
}  // namespace rdmapmd::test
