#include "verbs/progress_thread.h"

#include <poll.h>
#include <sys/prctl.h>

#include "support/file.h"
#include "verbs/adapter.h"
#include "verbs/environment.h"

namespace rdmapmd::verbs {
namespace {

constexpr int64_t kMinSleepNs = 20'000;
constexpr int64_t kMaxSleepNs = 2'000'000;
constexpr int64_t kMaxNapNs = 1'000'000;
constexpr int64_t kNoDeadline = INT64_MAX;
// More verbs calls than this between two checks of a group mean that a thread is in a loop, and will poll
// again.
constexpr uint64_t kBusyCalls = 16;
// A thread that is in a call, perhaps preempted, will probably come back to its other groups. The progress
// thread leaves them alone for this many sleeps, each twice as long as the last.
constexpr unsigned kMaxDeferrals = 6;

int64_t monotonic_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The progress thread's policy for one group. While the application polls the group, the thread only checks
// its activity, at growing intervals: it takes no lock, and peers need not wake it. Otherwise it polls the
// group, and then waits until the group has work. A call can add work, but waking the thread would cost each
// call microseconds. So while calls are frequent, the thread takes naps instead: short sleeps that no call
// needs to interrupt.
class Watch {
 public:
  void look_at(Group& group, int64_t now_ns) {
    const Group::Activity before = std::exchange(seen_, group.activity());
    if (application_is_polling(before)) {
      back_off_ns_ = std::clamp(2 * std::max(back_off_ns_, nap_ns_), kMinSleepNs, kMaxSleepNs);
      group.set_unwatched();
      return wait_for({-1, back_off_ns_}, now_ns);
    }
    back_off_ns_ = 0;
    if (seen_.thread_is_in_call && deferrals_ < kMaxDeferrals)
      return wait_for({-1, kMinSleepNs << deferrals_++}, now_ns);
    deferrals_ = 0;
    const bool unattended = seen_.polls == before.polls && seen_.calls == before.calls;
    if (!unattended) last_call_ns_ = now_ns;
    const bool naps = now_ns - last_call_ns_ < kMaxSleepNs;
    rdmapmd_wait wait = group.poll_in_background(unattended, naps ? kNoDeadline : kMinSleepNs)
                            .value_or(rdmapmd_wait{-1, kMinSleepNs});
    nap_ns_ = naps ? std::clamp(2 * nap_ns_, kMinSleepNs, kMaxNapNs) : 0;
    if (naps) wait.timeout_ns = nap_ns_ = wait.timeout_ns < 0 ? nap_ns_ : std::min(wait.timeout_ns, nap_ns_);
    wait_for(wait, monotonic_ns());
  }

  // A check that only reads the group's activity may run early, so that busy groups share one wake-up.
  [[nodiscard]] bool is_due(int64_t now_ns) const { return deadline_ns - back_off_ns_ / 2 <= now_ns; }

  // The next check is when this descriptor is readable, at the deadline, or when a call asks for it.
  int fd = -1;
  int64_t deadline_ns = 0;

 private:
  // Guesses whether the application will go on polling. After a post or a completion, a program may spin on
  // its own memory, or sleep. After an empty poll with no CQ armed, it polls again. One that arms CQs sleeps.
  [[nodiscard]] bool application_is_polling(const Group::Activity& before) const {
    const bool busy = seen_.calls_of_thread > before.calls_of_thread + kBusyCalls;
    const bool spins = seen_.last_call_was_empty && !seen_.has_armed_cqs;
    return seen_.polls != before.polls && seen_.arms == before.arms && (busy || spins);
  }

  void wait_for(rdmapmd_wait wait, int64_t now_ns) {
    fd = wait.fd;
    deadline_ns = wait.timeout_ns < 0 ? kNoDeadline : now_ns + wait.timeout_ns;
  }

  Group::Activity seen_;
  int64_t back_off_ns_ = 0, nap_ns_ = 0, last_call_ns_ = 0;
  unsigned deferrals_ = 0;
};

}  // namespace

void ProgressThread::start(Adapter& adapter) {
  checked(wake_fd_.number(), "make an eventfd");
  thread_ = start_thread_with_signals_blocked([this, &adapter] { run(adapter); });
}

void ProgressThread::stop() {
  stopping_ = true;
  eventfd_write(wake_fd_.get(), 1);
  thread_.join();
}

void ProgressThread::wake(GroupSet groups) {
  if (woken_.fetch_or(groups) == 0) eventfd_write(wake_fd_.get(), 1);
}

void ProgressThread::run(Adapter& adapter) {
  prctl(PR_SET_NAME, "rdmapmd");
  prctl(PR_SET_TIMERSLACK, 1000);
  std::array<Watch, kMaxGroups> watches;
  std::array<pollfd, 1 + kMaxGroups> fds{{{wake_fd_.number(), POLLIN}}};
  // At exit, this sends the posts and ACKs that were deferred to the program's next call.
  const std::function<void()> send_deferred = [&adapter] {
    for (size_t i = 0; i < adapter.group_count(); ++i)
      adapter.group(i).poll_in_background(false, kMinSleepNs);
  };
  while (!stopping_) {
    const GroupSet woken = woken_.exchange(0);
    const size_t count = adapter.group_count();
    const int64_t now_ns = monotonic_ns();
    int64_t deadline_ns = kNoDeadline;
    for (size_t i = 0; i < count; ++i) {
      Group& group = adapter.group(i);
      if ((woken & group.bit) != 0 || fds[1 + i].revents != 0 || watches[i].is_due(now_ns))
        watches[i].look_at(group, now_ns);
      fds[1 + i] = {watches[i].fd, POLLIN};
      deadline_ns = std::min(deadline_ns, watches[i].deadline_ns);
    }
    const int64_t timeout_ns = adapter.publisher.before_sleep(
        deadline_ns == kNoDeadline ? -1 : std::max<int64_t>(deadline_ns - monotonic_ns(), 0), send_deferred);
    // With several groups ppoll() is never skipped, or one that always has work would starve the others.
    if (timeout_ns == 0 && count == 1) continue;

    const timespec timeout{timeout_ns / std::nano::den, timeout_ns % std::nano::den};
    ppoll(fds.data(), 1 + count, timeout_ns < 0 ? nullptr : &timeout, nullptr);
    if (!adapter.usable() || (fds[0].revents & POLLNVAL) != 0) return;
    if (eventfd_t writes = 0; fds[0].revents != 0) eventfd_read(fds[0].fd, &writes);
  }
}

}  // namespace rdmapmd::verbs
