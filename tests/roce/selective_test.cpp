// Selective retransmission between two of our adapters, as the cable sees it.
#include <gtest/gtest.h>

#include "support/two_nodes.h"

namespace rdmapmd::test {
namespace {

class Selective : public testing::Test, protected TwoNodes {
 protected:
  static constexpr size_t kPackets = 40, kSize = kPackets * 1024;

  Selective() : TwoNodes(make_roce_fabric()) {}

  // Loses the frames with these numbers among those of `side` that have a full payload.
  void lose_data(Side side, std::vector<int> numbers) {
    cable().set_filter(side, [numbers = std::move(numbers), count = 0](Frame& frame) mutable {
      return frame.bytes.size() > 1024 && std::ranges::count(numbers, count++) != 0 ? lose : pass;
    });
  }
  size_t data_frames_of(Side side) {
    return static_cast<size_t>(std::ranges::count_if(
        cable().take_captured(side), [](const Frame& frame) { return frame.bytes.size() > 1024; }));
  }

  // The ACK timeout is seconds long, so recovery depends on the SACKs and probes.
  Pair pair = connect({.mtu = IBV_MTU_1024, .timeout = 20});
  Buffer& from = a.make_buffer(kSize);
  Buffer& to = b.make_buffer(kSize);
};

TEST_F(Selective, EvenTheFirstLossesOfAConnectionCostOnlyTheirPackets) {
  post_recv(pair.b, 1, {to.all()});
  lose_data(Side::a, {3, 17, 18});
  EXPECT_EQ(run(pair, {.sg_list = {from.all()}}), IBV_WC_SUCCESS);
  EXPECT_EQ(to.bytes, from.bytes);
  EXPECT_EQ(data_frames_of(Side::a), kPackets + 3);
  EXPECT_EQ(b.xstat("rx_drop_duplicate") + b.xstat("rx_drop_out_of_sequence"), 0U);
}

TEST_F(Selective, OnlyTheLostResponsesOfAReadAreSentAgain) {
  lose_data(Side::b, {3, 17, 18});
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_READ, .sg_list = {from.all()}, .remote = to.at(0)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(to.bytes, from.bytes);
  EXPECT_EQ(data_frames_of(Side::b), kPackets + 3);
}

TEST_F(Selective, ALostTailAndALostRetransmissionNeedNoTimeout) {
  lose_data(Side::a, {kPackets - 1, kPackets});
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(to.bytes, from.bytes);
  EXPECT_EQ(a.xstat("ack_timeouts"), 0U);
}

TEST_F(Selective, NothingAfterAGapTakesEffectBeforeItIsFilled) {
  const Bytes before = to.bytes;
  post_recv(pair.b, 1);
  cable().set_filter(Side::a, [](Frame& frame) { return frame.psn() == QpParams{}.psn + 1 ? hold : pass; });
  post(pair.a, {.id = 1, .opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)});
  post(pair.a, {.id = 2});
  EXPECT_EQ(outcomes(b.cq, 0), Outcomes{});
  EXPECT_TRUE(std::equal(before.begin() + 1024, before.end(), to.bytes.begin() + 1024));
  cable().release(Side::a);
  EXPECT_EQ(outcomes(a.cq, 2), (Outcomes{{1}, {2}}));
  EXPECT_EQ(to.bytes, from.bytes);
}

TEST_F(Selective, APacketThatIsAlwaysLostFailsTheQp) {
  const Pair doomed = connect({.mtu = IBV_MTU_1024, .timeout = 10, .retry_cnt = 2});
  cable().set_filter(Side::a, [](Frame& frame) { return frame.psn() == QpParams{}.psn + 1 ? lose : pass; });
  EXPECT_EQ(run(doomed, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)}),
            IBV_WC_RETRY_EXC_ERR);
}

}  // namespace
}  // namespace rdmapmd::test
