// Opening and closing the adapter, event delivery, and the progress thread.
#include "verbs/adapter.h"

#include <poll.h>
#include <sys/prctl.h>

#include "support/file.h"
#include "support/rollback.h"
#include "verbs/environment.h"
#include "verbs/interpose.h"
#include "verbs/objects.h"

namespace rdmapmd::verbs {
namespace {

constexpr int64_t kMinSleepNs = 20'000;
constexpr int64_t kMaxSleepNs = 2'000'000;
// More calls than this between two checks by the progress thread mean that the application is in a loop, and
// will poll again.
constexpr uint64_t kBusyCalls = 16;

struct ProcessState {
  std::mutex mutex;
  Adapter* adapter = nullptr;
  GroupLock group_lock;
};

// This is never destroyed, since threads may use it while the process exits. A forked child gets a new one.
ProcessState* process_state = new ProcessState;

}  // namespace

// Users are counted under the mutex, so that the device is never opened while it is still being closed.
Result<std::shared_ptr<Adapter>> Adapter::acquire() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    if (Adapter* inherited = std::exchange(process_state, new ProcessState)->adapter)
      inherited->abandoned_ = true;
  });
  std::unique_lock lock(process_state->mutex);
  if (process_state->adapter == nullptr || !process_state->adapter->usable()) {
    const auto opened = open_from_environment();
    RDMAPMD_TRY(opened);
    Rollback native([&opened] { close_native(opened->first, opened->second); });
    RDMAPMD_TRY(attempt([&opened] { process_state->adapter = new Adapter(opened->first, opened->second); }));
    native.cancel();
  }
  Adapter* adapter = process_state->adapter;
  ++adapter->users_;
  lock.unlock();
  return std::shared_ptr<Adapter>(adapter, [](Adapter* used) {
    const NoCancellation no_cancel;
    const std::scoped_lock closing(process_state->mutex);
    if (used->usable() && --used->users_ == 0) delete std::exchange(process_state->adapter, nullptr);
  });
}

// If the mutex is taken, another thread is opening or closing the device, and publishes as it does.
void Adapter::publish_now(Publisher::Reason reason) {
  if (process_state == nullptr) return;  // this library's constructors have not run
  const NoCancellation no_cancel;
  const std::unique_lock lock(process_state->mutex, std::try_to_lock);
  Adapter* adapter = lock ? process_state->adapter : nullptr;
  if (adapter != nullptr && adapter->publisher_.is_own() && adapter->usable())
    adapter->publisher_.request(reason, adapter->wake_.number());
}

Adapter::Adapter(rdmapmd_device* opened, rdmapmd_group* own_group)
    : device(opened),
      group(own_group),
      unpinned(api.expect_faults(opened) == 0),
      group_lock_(process_state->group_lock) {
  checked(wake_.number(), "make an eventfd");
  thread_ = start_thread_with_signals_blocked([this] { run_progress_thread(); });
}

Adapter::~Adapter() {
  stopping_ = true;
  eventfd_write(wake_.get(), 1);
  thread_.join();
  publisher_.finish();
  close_native(device, group);
}

// A PMD does not check its file descriptors as we do. If the program has closed our eventfd, it may have
// closed those too, so the whole device is abandoned.
bool Adapter::usable() {
  if (wake_.get() < 0) abandoned_ = true;
  return !abandoned();
}

void Adapter::count_armed_cqs(int change) {
  if (armed_cqs_.fetch_add(change, std::memory_order_relaxed) == 0) must_wake_thread_ = true;
}

void Adapter::after_call(Call::Kind kind) {
  using enum Call::Kind;
  const bool polled = kind == short_poll || kind == empty_poll;
  // A program that finds its send queue full posts again, and only received ACKs make room.
  const bool overdue = !polled && (kind == failed_post || calls_since_progress_ > kMaxCallsWithoutProgress);
  const int error = errno;
  if (overdue) api.progress(group);
  if (polled || overdue) {
    calls_since_progress_ = 0;
    increment(progress_calls_);
  }
  deliver_events();
  if (std::exchange(must_wake_thread_, false)) eventfd_write(wake_.get(), 1);
  errno = error;
}

// Returns false if memory is short. Asynchronous events then stay queued in the group.
bool Adapter::reserve_event_slots() {
  return event_slots.size() >= contexts.size() ||
         try_quietly([this] {
           while (event_slots.size() < contexts.size())
             event_slots.push_back(std::make_unique<EventQueue<ibv_async_event>::Slot>());
         }) == 0;
}

void Adapter::deliver_events() {
  for (void* cq = nullptr; api.poll_notifications(group, &cq, 1) == 1;) static_cast<Cq*>(cq)->notify();
  for (rdmapmd_event event; reserve_event_slots() && api.poll_events(group, &event, 1) == 1;) {
    if (event.context == nullptr) publisher_.on_port_event();
    deliver_async_event(*this, event);
  }
  for (rdmapmd_cm_event event; on_cm_event && api.poll_cm_events(group, &event, 1) == 1;) on_cm_event(event);
}

// While the application polls, this thread only sleeps for growing intervals: it takes no lock, and peers
// need not wake it. Otherwise it polls the group, and sleeps until the group has work.
void Adapter::run_progress_thread() {
  prctl(PR_SET_NAME, "rdmapmd");
  prctl(PR_SET_TIMERSLACK, 1000);
  for (int64_t sleep_ns = kMinSleepNs; !stopping_;) {
    const bool backing_off = application_is_polling();
    rdmapmd_wait wait = backing_off ? rdmapmd_wait{-1, sleep_ns} : poll_group();
    wait.timeout_ns = publisher_.before_sleep(wait.timeout_ns);
    sleep_ns = backing_off ? std::min(2 * sleep_ns, kMaxSleepNs) : kMinSleepNs;
    if (wait.timeout_ns == 0) continue;

    const int wake = wake_.number();
    std::array<pollfd, 2> watched{{{wake, POLLIN}, {wait.fd, POLLIN}}};
    const timespec timeout{wait.timeout_ns / std::nano::den, wait.timeout_ns % std::nano::den};
    ppoll(watched.data(), watched.size(), wait.timeout_ns < 0 ? nullptr : &timeout, nullptr);
    if (!usable() || (watched[0].revents & POLLNVAL) != 0) return;
    if (eventfd_t count = 0; watched[0].revents != 0) eventfd_read(wake, &count);
  }
}

// Guesses whether the application will go on polling. After a post or a completion, a program may spin on its
// own memory, or sleep. After an empty poll with no CQ armed, it polls again.
bool Adapter::application_is_polling() {
  const uint64_t progress = progress_calls_.load(std::memory_order_relaxed);
  const uint64_t calls = nonempty_calls_.load(std::memory_order_relaxed);
  const bool made_progress = std::exchange(progress_calls_seen_, progress) != progress;
  const bool busy = calls - std::exchange(nonempty_calls_seen_, calls) > kBusyCalls;
  const bool spins =
      last_call_was_empty_.load(std::memory_order_relaxed) && armed_cqs_.load(std::memory_order_relaxed) == 0;
  return made_progress && (busy || spins);
}

// Polls the group once if its lock is free, and returns how the progress thread should sleep.
rdmapmd_wait Adapter::poll_group() {
  const std::unique_lock lock(group_lock_.lock, std::try_to_lock);
  rdmapmd_wait wait{-1, kMinSleepNs};
  if (!lock) return wait;
  api.progress(group);
  deliver_events();
  if (!reserve_event_slots()) return {-1, kMinSleepNs};
  api.prepare_wait(group, &wait);
  must_wake_thread_ = wait.timeout_ns < 0 || wait.timeout_ns > kMinSleepNs;
  return wait;
}

// Data-path calls that are in progress have not disabled cancellation. They are over once the group lock has
// been taken here. The wait for it is bounded, since a signal handler may have interrupted a call of this
// very thread.
RDMAPMD_INTERPOSE("pthread_cancel", int interposed_cancel(pthread_t thread)) {
  using Clock = std::chrono::steady_clock;
  GroupLock& group_lock = process_state->group_lock;
  group_lock.cancel_seen = true;
  for (const auto limit = Clock::now() + std::chrono::milliseconds(200);
       !group_lock.old_calls_drained && Clock::now() < limit; std::this_thread::yield())
    if (const std::unique_lock lock(group_lock.lock, std::try_to_lock); lock) break;
  group_lock.old_calls_drained = true;
  return NextSymbol<int(pthread_t)>("pthread_cancel").get()(thread);
}

}  // namespace rdmapmd::verbs
