#include <gtest/gtest.h>

#include "sim/host.h"
#include "support/rng.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;
using transport::kNever;
using transport::Timer;

// A delay from a nanosecond to about 18 minutes, with each order of magnitude equally likely.
Time any_delay(Rng& rng) { return Time(int64_t{rng.between(1, 1000)} << rng.below(31)); }

TEST(TimerWheel, NoneIsLateAndFewAreEarly) {
  Rng rng(1);
  transport::TimerWheel timers;
  std::array<Timer, 100> all;
  for (Timer& timer : all) timers.set(timer, kNever);
  Time now = 1000h;
  size_t sets = 0, early = 0;
  for (int step = 0; step < 100'000; ++step, ++sets) {
    timers.set(all.at(rng.below(all.size())), rng.percent(5) ? kNever : now + any_delay(rng));
    const Time first = std::ranges::min_element(all, {}, &Timer::expiry)->expiry;
    ASSERT_LE(timers.deadline(), first);
    now = std::max(now, std::min(now + any_delay(rng), rng.percent(90) ? timers.deadline() : kNever));
    while (Timer* timer = timers.expired(now)) {
      early += timer->expiry > now ? 1 : 0;
      timers.set(*timer, timer->expiry > now ? timer->expiry : kNever);
    }
    ASSERT_GT(timers.deadline(), now);
    for (const Timer& timer : all) ASSERT_GT(timer.expiry, now);
  }
  EXPECT_LT(early, 3 * sets);
  size_t members = 0;
  timers.for_each([&](Timer&) { ++members; });
  EXPECT_EQ(members, all.size());
}

TEST(AckProbes, FollowOnlyTheLastOfATrickleOfUnsignaledSends) {
  Host host(0, 1);
  transport::QueuePair& qp = host.connect(1, {.path_mtu = IBV_MTU_4096, .dest_qp_num = 1, .timeout = 14});
  const auto frames_at = [&](Time now) {
    host.scheduler.run_timers(now);
    return host.emit(now).size();
  };
  for (Time now = 0ms; now <= 50ms; now += 10ms) {
    const ibv_send_wr wr{.opcode = IBV_WR_SEND};
    ASSERT_EQ(frames_at(now), 0);
    int error = 0;
    qp.post_send({&wr, 1}, error);
    ASSERT_EQ(frames_at(now), 1);
  }
  EXPECT_EQ(frames_at(65ms), 0);
  EXPECT_EQ(frames_at(66ms), 1);
}

}  // namespace
}  // namespace rdmapmd::test
