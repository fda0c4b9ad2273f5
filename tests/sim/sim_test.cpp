// RDMAPMD_SIM_FIRST and RDMAPMD_SIM_SEEDS choose other seeds, or more of them.
#include <gtest/gtest.h>

#include "sim/simulation.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

uint64_t setting(const char* name, uint64_t usual) {
  const char* text = std::getenv(name);
  return text == nullptr ? usual : std::stoull(text);
}

class Simulated : public testing::TestWithParam<wire::Service> {};
INSTANTIATE_TEST_SUITE_P(, Simulated, testing::Values(wire::Service::rc, wire::Service::xrc),
                         [](const auto& each) { return each.param == wire::Service::rc ? "rc" : "xrc"; });

Simulation::Outcome simulate(Weather (*forecast)(Dice&), bool poisoned = false) {
  Simulation::Outcome outcome;
  const uint64_t first = setting("RDMAPMD_SIM_FIRST", 0);
  const uint64_t end = first + setting("RDMAPMD_SIM_SEEDS", 1000);
  for (uint64_t seed = first; seed < end && !testing::Test::HasFailure(); ++seed) {
    try {
      Dice dice(seed);
      Weather weather = forecast(dice);
      weather.lag = 1us * dice.among({0U, dice.below(20), dice.below(150)});
      Simulation(dice, weather, Simulated::GetParam(), poisoned).run(outcome);
    } catch (const std::exception& broken) {
      ADD_FAILURE() << "seed " << seed << " breaks the promise that " << broken.what();
    }
  }
  return outcome;
}

Weather calm(Dice& /*dice*/) { return {}; }

template <uint32_t kMost>
Weather up_to(Dice& dice) {
  return {dice.between(0, kMost), dice.between(0, kMost), dice.between(0, kMost), dice.between(0, kMost)};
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

}  // namespace
}  // namespace rdmapmd::test
