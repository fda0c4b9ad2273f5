#include "transport/pacer.h"

#include <algorithm>

namespace rdmapmd::transport {
namespace {

using namespace std::chrono_literals;

constexpr float kMegabit = 0.001F / 8;  // 1 Mb/s in bytes per nanosecond
constexpr float kMinRate = 100 * kMegabit;
// A rate cut takes about this long to show in a switch's queue. Cutting at every CNP would leave the link
// idle.
constexpr Time kMinCutInterval = 50us;
constexpr Time kStepInterval = 55us;
constexpr float kGain = 1.0F / 64;  // DCQCN's g
// After a cut the rate moves halfway to the target rate at each step. The target stays fixed during fast
// recovery, and then rises by additive increase and later by hyper increase.
constexpr uint32_t kFastRecoverySteps = 5;
constexpr float kAdditiveIncrease = 40 * kMegabit;
constexpr uint32_t kAdditiveSteps = 20;
constexpr float kHyperIncrease = 200 * kMegabit;
// A poll that comes late may make up for this much lost time.
constexpr Time kSlack = 10us;

}  // namespace

// Cuts with no increase between them belong to one congestion event, so the target stays at the rate before
// the first.
void Pacer::on_cnp(Time now) {
  catch_up(now);
  if (!is_limiting())
    *this = {};
  else if (now - cut_at_ < kMinCutInterval)
    return;
  if (steps_ != 0) target_ = rate_;
  rate_ = std::max(rate_ * (1 - alpha_ / 2), kMinRate);
  alpha_ += kGain * (1 - alpha_);
  steps_ = 0;
  cut_at_ = raised_at_ = now;
}

void Pacer::on_sent(uint32_t bytes, Time now) {
  catch_up(now);
  due_ = std::max(due_, now - kSlack) + Time(static_cast<int64_t>(static_cast<float>(bytes) / rate_));
}

void Pacer::catch_up(Time now) {
  for (; is_limiting() && now - raised_at_ >= kStepInterval; raised_at_ += kStepInterval) {
    alpha_ *= 1 - kGain;
    if (++steps_ > kFastRecoverySteps)
      target_ += steps_ > kFastRecoverySteps + kAdditiveSteps ? kHyperIncrease : kAdditiveIncrease;
    rate_ = (rate_ + target_) / 2;
  }
}

}  // namespace rdmapmd::transport
