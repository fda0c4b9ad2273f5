// DCQCN, the congestion window, selective retransmission and the scheduler's fairness. Time is simulated, so
// the figures are the same on any machine.
#include <gtest/gtest.h>

#include "sim/traffic.h"
#include "support/emulation.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

Traffic::Outcome run_and_print(const Traffic& traffic) {
  const Traffic::Outcome outcome = traffic.run();
  std::cout << int{traffic.senders} << " into 1: " << outcome.share_of_link << " of the link, fairness "
            << outcome.fairness << ", " << outcome.dropped << " frames dropped (" << outcome.share_dropped
            << "), " << outcome.duplicates << " duplicates, " << outcome.cnps << " CNPs\n";
  return outcome;
}

// Most drops are of the senders' first windows, which go out at line rate.
void expect_shared_well(const Traffic& traffic, double most_dropped = 0.08) {
  RDMAPMD_SKIP_IF_EMULATED("gigabytes take minutes");
  const auto outcome = run_and_print(traffic);
  EXPECT_GE(outcome.share_of_link, 0.85);
  EXPECT_GE(outcome.fairness, 0.95);
  EXPECT_EQ(outcome.failures, 0);
  EXPECT_LE(outcome.share_dropped, most_dropped);
}

TEST(Congestion, ThirtyTwoWritersShareALink) { expect_shared_well({.senders = 32, .duration = 100ms}); }

TEST(Congestion, ResponsesToReadsArePacedToo) {
  expect_shared_well({.senders = 32, .opcode = IBV_WR_RDMA_READ, .duration = 100ms});
}

TEST(Congestion, TwoWritersShareALink) { expect_shared_well({.senders = 2, .duration = 50ms}); }

TEST(Congestion, WritersShareALinkWithoutEcn) {
  expect_shared_well({.senders = 32, .duration = 50ms, .network = {.marks = false}});
}

TEST(Congestion, ReadsShareALinkWithoutEcn) {
  expect_shared_well(
      {.senders = 32, .opcode = IBV_WR_RDMA_READ, .duration = 50ms, .network = {.marks = false}});
}

TEST(Congestion, SendersDoNotKeepABufferOverflowing) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ})
    expect_shared_well({.senders = 32, .opcode = opcode, .duration = 200ms, .network = {.marks = false}},
                       0.04);
}

TEST(Congestion, WritersToAPeerThatIsNotOursDoNotCollapseWithoutEcn) {
  RDMAPMD_SKIP_IF_EMULATED("gigabytes take minutes");
  const auto outcome =
      run_and_print({.senders = 32, .duration = 50ms, .network = {.marks = false}, .has_foreign_sink = true});
  EXPECT_GE(outcome.share_of_link, 0.6);
  EXPECT_EQ(outcome.failures, 0);
}

TEST(Congestion, OneFlowIsNotSlowed) {
  const auto outcome = run_and_print({.duration = 5ms});
  EXPECT_GE(outcome.share_of_link, 0.97);
  EXPECT_EQ(outcome.cnps, 0);
}

TEST(Congestion, OneFlowToAPeerThatIsNotOursKeepsMostOfALossyLink) {
  RDMAPMD_SKIP_IF_EMULATED("gigabytes take minutes");
  const auto outcome =
      run_and_print({.duration = 200ms, .network = {.loss_per_million = 1000}, .has_foreign_sink = true});
  EXPECT_GE(outcome.share_of_link, 0.75);
  EXPECT_GT(outcome.dropped, 400);
  EXPECT_EQ(outcome.failures, 0);
}

class Selective : public testing::TestWithParam<ibv_wr_opcode> {
 protected:
  static Traffic::Outcome run_on(const Switch::Settings& network) {
    return run_and_print({.opcode = GetParam(), .duration = 10ms, .network = network});
  }
};
INSTANTIATE_TEST_SUITE_P(Congestion, Selective, testing::Values(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ),
                         [](const auto& each) {
                           return each.param == IBV_WR_RDMA_READ ? "reads" : "writes";
                         });

TEST_P(Selective, OnlyWhatWasLostIsSentAgain) {
  for (const auto& [percent, share] : {std::pair(1U, 0.9), {5, 0.7}}) {
    const auto outcome = run_on({.loss_per_million = percent * 10'000});
    EXPECT_GE(outcome.share_of_link, share);
    EXPECT_LE(outcome.duplicates, transport::SendWindow::kSize) << "only the first loss may cost a window";
    EXPECT_EQ(outcome.failures, 0);
  }
}

// With some seeds, the first round trip that is measured is far too short.
TEST(Congestion, RandomLossOfReadsIsNeverTakenForAFullBuffer) {
  for (uint64_t seed = 2; seed <= 8; ++seed) {
    const Traffic traffic{
        .opcode = IBV_WR_RDMA_READ, .duration = 10ms, .network = {.loss_per_million = 50'000}, .seed = seed};
    EXPECT_GE(run_and_print(traffic).share_of_link, 0.7) << seed;
  }
}

// With this seed, the first NAK is lost, and so is the tail probe or its answer.
TEST(Congestion, ALostTailProbeCostsNoAckTimeout) {
  EXPECT_GE(
      run_and_print({.duration = 40ms, .network = {.loss_per_million = 50'000}, .seed = 6}).share_of_link,
      0.6);
}

TEST_P(Selective, ReorderingCostsNextToNothing) {
  for (const uint32_t percent : {1U, 20U})
    EXPECT_GE(run_on({.reordered_per_million = percent * 10'000}).share_of_link, 0.93);
}

TEST(Scheduler, ASmallMessageWaitsForEightPacketsOfEachBulkTransfer) {
  Host host(0, 1);
  ibv_sge bulk = host.allocate(1 << 20), small = host.allocate(64);
  for (uint32_t number : {1U, 2U, 3U}) {
    const ibv_send_wr wr{.sg_list = number == 3 ? &small : &bulk, .num_sge = 1, .opcode = IBV_WR_SEND};
    int error = 0;
    host.connect(number, {.path_mtu = IBV_MTU_4096, .dest_qp_num = number}).post_send({&wr, 1}, error);
  }
  EXPECT_EQ(host.emit(1us).at(16).bth().destination_qp(), 3);
}

}  // namespace
}  // namespace rdmapmd::test
