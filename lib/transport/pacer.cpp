#include "transport/pacer.h"

#include <algorithm>

namespace rdmapmd::transport {
namespace {

using namespace std::chrono_literals;

constexpr float kMegabit = 0.001F / 8;
constexpr float kLeastRate = 100 * kMegabit;
// A queue takes about this long to show a cut. Cutting for every notification leaves the link idle.
constexpr Time kLeastCutInterval = 50us;
constexpr Time kStepInterval = 55us;
constexpr float kGain = 1.0F / 64;
// After a cut the rate returns halfway to its target at each step. Later the target rises too, and then
// faster.
constexpr uint32_t kRecoverySteps = 5;
constexpr float kAdditiveIncrease = 40 * kMegabit;
constexpr uint32_t kAdditiveSteps = 20;
constexpr float kHyperIncrease = 200 * kMegabit;
// A poll that comes this late may make up for it.
constexpr Time kSlack = 10us;

}  // namespace

// Cuts with no step between them are for one event, so the target stays at the rate before the first.
void Pacer::on_notification(Time now) {
  catch_up(now);
  if (!limits())
    *this = {};
  else if (now - cut_at_ < kLeastCutInterval)
    return;
  if (steps_ != 0) target_ = rate_;
  rate_ = std::max(rate_ * (1 - alpha_ / 2), kLeastRate);
  alpha_ += kGain * (1 - alpha_);
  steps_ = 0;
  cut_at_ = raised_at_ = now;
}

void Pacer::on_sent(uint32_t bytes, Time now) {
  catch_up(now);
  due_ = std::max(due_, now - kSlack) + Time(static_cast<int64_t>(static_cast<float>(bytes) / rate_));
}

void Pacer::catch_up(Time now) {
  for (; limits() && now - raised_at_ >= kStepInterval; raised_at_ += kStepInterval) {
    alpha_ *= 1 - kGain;
    if (++steps_ > kRecoverySteps)
      target_ += steps_ > kRecoverySteps + kAdditiveSteps ? kHyperIncrease : kAdditiveIncrease;
    rate_ = (rate_ + target_) / 2;
  }
}

}  // namespace rdmapmd::transport
