// The transport and the CM on simulated networks that lose, duplicate, reorder and corrupt frames.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "sim/connections.h"
#include "sim/simulation.h"
#include "sim/unreliable.h"
#include "support/seeds.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

void for_each_seed(const std::function<void(Rng&)>& run) {
  for (const uint64_t seed : seeds(1000)) {
    try {
      Rng rng(seed);
      run(rng);
    } catch (const std::exception& broken) {
      FAIL() << "seed " << seed << " breaks the guarantee that " << broken.what();
    }
  }
}

class Simulated : public testing::TestWithParam<wire::Service> {};
INSTANTIATE_TEST_SUITE_P(, Simulated, testing::Values(wire::Service::rc, wire::Service::xrc),
                         [](const auto& each) { return each.param == wire::Service::rc ? "rc" : "xrc"; });

Simulation::Outcome simulate(Impairments (*choose)(Rng&), bool has_bad_wr = false) {
  Simulation::Outcome outcome;
  for_each_seed([&](Rng& rng) {
    Impairments impairments = choose(rng);
    impairments.lag = 1us * rng.among({0U, rng.below(20), rng.below(150)});
    impairments.has_foreign_host |= rng.percent(25);
    Simulation(rng, impairments, Simulated::GetParam(), has_bad_wr).run(outcome);
  });
  return outcome;
}

Impairments no_impairments(Rng& /*rng*/) { return {}; }

template <uint32_t kMost>
Impairments up_to(Rng& rng) {
  return {rng.between(0, kMost), rng.between(0, kMost), rng.between(0, kMost), rng.between(0, kMost)};
}

// Every impairment, from light to heavy, and in half of the runs a partition that may or may not heal.
template <int kMicroseconds>
Impairments any(Rng& rng) {
  Impairments impairments = rng.among<Impairments (*)(Rng&)>({&up_to<3>, &up_to<10>, &up_to<30>})(rng);
  if (rng.percent(50)) return impairments;
  impairments.partition_from = 1us * rng.below(kMicroseconds);
  if (rng.percent(75))
    impairments.partition_until = impairments.partition_from + 1us * rng.below(uint64_t{20} * kMicroseconds);
  return impairments;
}

const std::map<ibv_wc_status, uint64_t> kNone;

TEST_P(Simulated, OnAPerfectNetworkEverythingSucceeds) {
  const auto outcome = simulate(no_impairments);
  EXPECT_EQ(outcome.failures, kNone);
  EXPECT_GT(outcome.rnr_naks, 0);
  EXPECT_EQ(outcome.kept_early > 0, GetParam() == wire::Service::xrc);
}

TEST_P(Simulated, DuplicationAloneNeverFailsAConnection) {
  EXPECT_EQ(simulate([](Rng& rng) { return Impairments{.duplication = rng.between(1, 50)}; }).failures,
            kNone);
}

TEST_P(Simulated, AFewPercentOfEveryImpairmentIsRepaired) {
  const auto outcome = simulate(up_to<3>);
  EXPECT_EQ(outcome.failures, kNone);
  EXPECT_GT(outcome.retransmits, 0);
  EXPECT_GT(outcome.sacks, 0);
}

TEST_P(Simulated, WithAPeerThatIsNotOursGoBackNRepairsThem) {
  const auto outcome = simulate([](Rng& rng) {
    Impairments impairments = up_to<3>(rng);
    impairments.has_foreign_host = true;
    return impairments;
  });
  EXPECT_EQ(outcome.failures, kNone);
  EXPECT_GT(outcome.retransmits, 0);
  EXPECT_EQ(outcome.sacks, 0);
}

TEST_P(Simulated, UnderHeavyImpairmentMessagesArriveOrTheirWrsFail) {
  auto outcome = simulate(up_to<30>);
  EXPECT_GT(outcome.failures[IBV_WC_RETRY_EXC_ERR], 0);
  EXPECT_GT(outcome.successes, 10 * outcome.failures[IBV_WC_RETRY_EXC_ERR]);
}

TEST_P(Simulated, APartitionShorterThanTheRetriesIsSurvived) {
  const auto outcome = simulate([](Rng& rng) {
    const Time from = 1us * rng.below(1000);
    return Impairments{.partition_from = from, .partition_until = from + 1us * rng.below(8000)};
  });
  EXPECT_EQ(outcome.failures, kNone);
}

TEST_P(Simulated, ALastingPartitionEndsInRetryErrors) {
  auto outcome = simulate([](Rng& rng) { return Impairments{.partition_from = 1us * rng.below(1000)}; });
  EXPECT_GT(outcome.failures[IBV_WC_RETRY_EXC_ERR], 0);
}

TEST_P(Simulated, ABadWrFailsWithItsOwnStatus) {
  for (const auto impairments : {no_impairments, up_to<5>}) {
    auto outcome = simulate(impairments, true);
    for (const ibv_wc_status status : {IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR})
      EXPECT_GT(outcome.failures[status], 0) << status;
  }
}

TEST_P(Simulated, UnderAnyImpairments) {
  auto outcome = simulate(any<1000>);
  EXPECT_GT(outcome.successes, outcome.failures[IBV_WC_RETRY_EXC_ERR]);
  fmt::print("{} WRs succeeded, {} packets were retransmitted, and {} QPs gave up\n", outcome.successes,
             outcome.retransmits, outcome.failures[IBV_WC_RETRY_EXC_ERR]);
}

class Unreliable : public testing::TestWithParam<wire::Service> {
 protected:
  static UnreliableOutcome simulate(Impairments (*choose)(Rng&)) {
    UnreliableOutcome outcome;
    for_each_seed([&](Rng& rng) { simulate_unreliable(rng, choose(rng), GetParam(), outcome); });
    return outcome;
  }
};
INSTANTIATE_TEST_SUITE_P(, Unreliable, testing::Values(wire::Service::uc, wire::Service::ud),
                         [](const auto& each) { return each.param == wire::Service::uc ? "uc" : "ud"; });

TEST_P(Unreliable, OnAPerfectNetworkOnlyAnEmptySrqLosesAMessage) {
  const auto outcome = simulate(no_impairments);
  EXPECT_GT(outcome.arrived, outcome.sent * 9 / 10);
  EXPECT_EQ(outcome.duplicated + outcome.reordered, 0U);
}

TEST_P(Unreliable, UnderAnyImpairments) {
  const auto [sent, arrived, duplicated, reordered] = simulate(any<1000>);
  EXPECT_TRUE(arrived > sent / 3 && arrived < sent);
  fmt::print("{} of {} messages arrived, {} duplicated and {} reordered\n", arrived, sent, duplicated,
             reordered);
}

ConnectionsOutcome connect_in(Impairments (*choose)(Rng&)) {
  ConnectionsOutcome outcome;
  for_each_seed([&](Rng& rng) { simulate_connections(rng, choose(rng), outcome); });
  return outcome;
}

TEST(SimulatedCm, AFewPercentOfEveryImpairmentMakesNoPeerUnreachable) {
  const auto outcome = connect_in(up_to<3>);
  EXPECT_EQ(outcome.unreachable, 0U);
  EXPECT_GT(outcome.established, outcome.attempts * 2 / 3);
  EXPECT_GT(outcome.messages, outcome.established);
}

// With this seed a late duplicate REP reaches a client that has destroyed its id. It must not be taken for
// the DREP.
TEST(SimulatedCm, ADreqIsRetransmittedUntilItsDrepArrives) {
  Rng rng(24293);
  ConnectionsOutcome outcome;
  EXPECT_NO_THROW(simulate_connections(rng, any<3'000'000>(rng), outcome));
}

TEST(SimulatedCm, UnderAnyImpairments) {
  const auto [attempts, established, rejected, unreachable, messages] = connect_in(any<3'000'000>);
  EXPECT_TRUE(established > 0 && rejected > 0 && unreachable > 0);
  fmt::print("{} attempts: {} established, {} rejected and {} unreachable, with {} messages\n", attempts,
             established, rejected, unreachable, messages);
}

}  // namespace
}  // namespace rdmapmd::test
