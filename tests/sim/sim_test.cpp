// The transport and connection management, in every weather.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "sim/connections.h"
#include "sim/simulation.h"
#include "sim/unreliable.h"
#include "support/seeds.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

void for_each_seed(const std::function<void(Dice&)>& run) {
  for (const uint64_t seed : seeds(1000)) {
    try {
      Dice dice(seed);
      run(dice);
    } catch (const std::exception& broken) {
      FAIL() << "seed " << seed << " breaks the promise that " << broken.what();
    }
  }
}

class Simulated : public testing::TestWithParam<wire::Service> {};
INSTANTIATE_TEST_SUITE_P(, Simulated, testing::Values(wire::Service::rc, wire::Service::xrc),
                         [](const auto& each) { return each.param == wire::Service::rc ? "rc" : "xrc"; });

Simulation::Outcome simulate(Weather (*forecast)(Dice&), bool poisoned = false) {
  Simulation::Outcome outcome;
  for_each_seed([&](Dice& dice) {
    Weather weather = forecast(dice);
    weather.lag = 1us * dice.among({0U, dice.below(20), dice.below(150)});
    Simulation(dice, weather, Simulated::GetParam(), poisoned).run(outcome);
  });
  return outcome;
}

Weather calm(Dice& /*dice*/) { return {}; }

template <uint32_t kMost>
Weather up_to(Dice& dice) {
  return {dice.between(0, kMost), dice.between(0, kMost), dice.between(0, kMost), dice.between(0, kMost)};
}

// Every harm, from a little to a storm, and in half of the runs a partition that may or may not heal.
template <int kMicroseconds>
Weather any(Dice& dice) {
  Weather weather = dice.among<Weather (*)(Dice&)>({&up_to<3>, &up_to<10>, &up_to<30>})(dice);
  if (dice.percent(50)) return weather;
  weather.cut_from = 1us * dice.below(kMicroseconds);
  if (dice.percent(75)) weather.cut_until = weather.cut_from + 1us * dice.below(uint64_t{20} * kMicroseconds);
  return weather;
}

const std::map<ibv_wc_status, uint64_t> kNone;

TEST_P(Simulated, OnAPerfectNetworkEverythingSucceeds) {
  const auto outcome = simulate(calm);
  EXPECT_EQ(outcome.failures, kNone);
  EXPECT_GT(outcome.rnr_naks, 0);
  EXPECT_EQ(outcome.kept_early > 0, GetParam() == wire::Service::xrc);
}

TEST_P(Simulated, DuplicationAloneNeverFailsAConnection) {
  EXPECT_EQ(simulate([](Dice& dice) { return Weather{.duplication = dice.between(1, 50)}; }).failures, kNone);
}

TEST_P(Simulated, AFewPercentOfEveryHarmIsRepaired) {
  const auto outcome = simulate(up_to<3>);
  EXPECT_EQ(outcome.failures, kNone);
  EXPECT_GT(outcome.retransmits, 0);
}

TEST_P(Simulated, InAStormMessagesArriveOrTheSenderIsTold) {
  auto outcome = simulate(up_to<30>);
  EXPECT_GT(outcome.failures[IBV_WC_RETRY_EXC_ERR], 0);
  EXPECT_GT(outcome.successes, 10 * outcome.failures[IBV_WC_RETRY_EXC_ERR]);
}

TEST_P(Simulated, ACutShorterThanTheRetriesIsSurvived) {
  const auto outcome = simulate([](Dice& dice) {
    const Time from = 1us * dice.below(1000);
    return Weather{.cut_from = from, .cut_until = from + 1us * dice.below(8000)};
  });
  EXPECT_EQ(outcome.failures, kNone);
}

TEST_P(Simulated, ALastingCutEndsInRetryErrors) {
  auto outcome = simulate([](Dice& dice) { return Weather{.cut_from = 1us * dice.below(1000)}; });
  EXPECT_GT(outcome.failures[IBV_WC_RETRY_EXC_ERR], 0);
}

TEST_P(Simulated, AFaultyRequestFailsWithItsOwnStatus) {
  for (const auto weather : {calm, up_to<5>}) {
    auto outcome = simulate(weather, true);
    for (const ibv_wc_status status : {IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR})
      EXPECT_GT(outcome.failures[status], 0) << status;
  }
}

TEST_P(Simulated, InAnyWeather) {
  auto outcome = simulate(any<1000>);
  EXPECT_GT(outcome.successes, outcome.failures[IBV_WC_RETRY_EXC_ERR]);
  fmt::print("{} requests succeeded, {} packets were sent again, and {} QPs gave up\n", outcome.successes,
             outcome.retransmits, outcome.failures[IBV_WC_RETRY_EXC_ERR]);
}

class Unreliable : public testing::TestWithParam<wire::Service> {
 protected:
  static UnreliableOutcome simulate(Weather (*forecast)(Dice&)) {
    UnreliableOutcome outcome;
    for_each_seed([&](Dice& dice) { simulate_unreliable(dice, forecast(dice), GetParam(), outcome); });
    return outcome;
  }
};
INSTANTIATE_TEST_SUITE_P(, Unreliable, testing::Values(wire::Service::uc, wire::Service::ud),
                         [](const auto& each) { return each.param == wire::Service::uc ? "uc" : "ud"; });

TEST_P(Unreliable, OnAPerfectNetworkOnlyAnEmptySrqLosesAMessage) {
  const auto outcome = simulate(calm);
  EXPECT_GT(outcome.arrived, outcome.sent * 9 / 10);
  EXPECT_EQ(outcome.doubled + outcome.overtaken, 0U);
}

TEST_P(Unreliable, InAnyWeather) {
  const auto [sent, arrived, doubled, overtaken] = simulate(any<1000>);
  EXPECT_TRUE(arrived > sent / 3 && arrived < sent);
  fmt::print("{} of {} messages arrived, {} again and {} late\n", arrived, sent, doubled, overtaken);
}

ConnectionsOutcome connect_in(Weather (*forecast)(Dice&)) {
  ConnectionsOutcome outcome;
  for_each_seed([&](Dice& dice) { simulate_connections(dice, forecast(dice), outcome); });
  return outcome;
}

TEST(Managed, AFewPercentOfEveryHarmMakesNoPeerUnreachable) {
  const auto outcome = connect_in(up_to<3>);
  EXPECT_EQ(outcome.unreachable, 0U);
  EXPECT_GT(outcome.established, outcome.attempts * 2 / 3);
  EXPECT_GT(outcome.messages, outcome.established);
}

// In this run a late copy of the reply reaches a client that has gone, and is no answer to its farewell.
TEST(Managed, AFarewellIsRepeatedUntilItIsAnswered) {
  Dice dice(24293);
  ConnectionsOutcome outcome;
  EXPECT_NO_THROW(simulate_connections(dice, any<3'000'000>(dice), outcome));
}

TEST(Managed, InAnyWeather) {
  const auto [attempts, established, rejected, unreachable, messages] = connect_in(any<3'000'000>);
  EXPECT_TRUE(established > 0 && rejected > 0 && unreachable > 0);
  fmt::print("{} attempts: {} established, {} rejected and {} unreachable, with {} messages\n", attempts,
             established, rejected, unreachable, messages);
}

}  // namespace
}  // namespace rdmapmd::test
