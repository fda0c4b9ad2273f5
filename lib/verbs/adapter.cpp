// The adapter's life, and its progress thread.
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

constexpr int64_t kShortestNapNs = 20'000;
constexpr int64_t kLongestNapNs = 2'000'000;
// More calls than this between two looks mean a loop that will poll again.
constexpr uint64_t kBusyCalls = 16;

struct Shared {
  std::mutex mutex;
  Adapter* adapter = nullptr;
  Guard guard;
};

// Never destroyed, since threads may use it while the process exits. A forked child starts anew.
Shared* shared = new Shared;

}  // namespace

// Users are counted under the mutex, so that the device is never opened while it is still being closed.
Result<std::shared_ptr<Adapter>> Adapter::share() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    if (Adapter* parents = std::exchange(shared, new Shared)->adapter) parents->inherited_ = true;
  });
  std::unique_lock lock(shared->mutex);
  if (shared->adapter == nullptr || !shared->adapter->usable()) {
    const auto opened = open_from_environment();
    RDMAPMD_TRY(opened);
    Rollback native([&opened] { close_native(opened->first, opened->second); });
    RDMAPMD_TRY(attempt([&opened] { shared->adapter = new Adapter(opened->first, opened->second); }));
    native.cancel();
  }
  Adapter* adapter = shared->adapter;
  ++adapter->users_;
  lock.unlock();
  return std::shared_ptr<Adapter>(adapter, [](Adapter* used) {
    const NoCancellation whole;
    const std::scoped_lock closing(shared->mutex);
    if (used->usable() && --used->users_ == 0) delete std::exchange(shared->adapter, nullptr);
  });
}

Adapter::Adapter(rdmapmd_device* opened, rdmapmd_group* own_group)
    : device(opened), group(own_group), unpinned(rdmapmd_expect_faults(opened) == 0), guard_(shared->guard) {
  checked(wake_.number(), "make an eventfd");
  thread_ = start_deaf_thread([this] { serve(); });
}

Adapter::~Adapter() {
  stopping_ = true;
  eventfd_write(wake_.get(), 1);
  thread_.join();
  close_native(device, group);
}

// A PMD does not check its descriptors as we do, so the whole device is given up when ours is gone.
bool Adapter::usable() {
  if (wake_.get() < 0) inherited_ = true;
  return !inherited();
}

void Adapter::count_armed_cqs(int change) {
  if (armed_cqs_.fetch_add(change, std::memory_order_relaxed) == 0) thread_has_prepared_ = true;
}

void Adapter::after_call(Call::Kind kind) {
  using enum Call::Kind;
  const bool polled = kind == short_poll || kind == empty_poll;
  // A program that finds its queue full tries again, and only ACKs make room.
  const bool overdue = !polled && (kind == refused_post || calls_since_progress_ > kMostCallsWithoutProgress);
  const int error = errno;
  if (overdue) rdmapmd_progress(group);
  if (polled || overdue) {
    calls_since_progress_ = 0;
    bump(progress_calls_);
  }
  deliver_events();
  if (std::exchange(thread_has_prepared_, false)) eventfd_write(wake_.get(), 1);
  errno = error;
}

// While there is no memory for them, asynchronous events wait in the group.
bool Adapter::has_event_slots() {
  return event_slots.size() >= contexts.size() ||
         try_quietly([this] {
           while (event_slots.size() < contexts.size())
             event_slots.push_back(std::make_unique<Mailbox<ibv_async_event>::Slot>());
         }) == 0;
}

void Adapter::deliver_events() {
  for (void* cq = nullptr; rdmapmd_poll_notifications(group, &cq, 1) == 1;) static_cast<Cq*>(cq)->notify();
  for (rdmapmd_event event; has_event_slots() && rdmapmd_poll_events(group, &event, 1) == 1;)
    deliver_async_event(*this, event);
  for (rdmapmd_cm_event event; on_cm_event && rdmapmd_poll_cm_events(group, &event, 1) == 1;)
    on_cm_event(event);
}

// While the application polls, the thread only naps: it takes no lock, and peers need not wake it.
void Adapter::serve() {
  prctl(PR_SET_NAME, "rdmapmd");
  prctl(PR_SET_TIMERSLACK, 1000);
  for (int64_t nap = kShortestNapNs; !stopping_;) {
    const bool napping = application_is_polling();
    const rdmapmd_wait wait = napping ? rdmapmd_wait{-1, nap} : take_turn();
    nap = napping ? std::min(2 * nap, kLongestNapNs) : kShortestNapNs;
    if (wait.timeout_ns == 0) continue;

    const int wake = wake_.number();
    std::array<pollfd, 2> watched{{{wake, POLLIN}, {wait.fd, POLLIN}}};
    const timespec timeout{wait.timeout_ns / std::nano::den, wait.timeout_ns % std::nano::den};
    ppoll(watched.data(), watched.size(), wait.timeout_ns < 0 ? nullptr : &timeout, nullptr);
    if (!usable() || (watched[0].revents & POLLNVAL) != 0) return;
    if (eventfd_t count = 0; watched[0].revents != 0) eventfd_read(wake, &count);
  }
}

// After a post or a completion a program may watch its own memory, or sleep. After an empty poll it polls
// again.
bool Adapter::application_is_polling() {
  const uint64_t progress = progress_calls_.load(std::memory_order_relaxed);
  const uint64_t calls = nonempty_calls_.load(std::memory_order_relaxed);
  const bool drives = std::exchange(progress_calls_seen_, progress) != progress;
  const bool busy = calls - std::exchange(nonempty_calls_seen_, calls) > kBusyCalls;
  const bool spins =
      last_call_was_empty_.load(std::memory_order_relaxed) && armed_cqs_.load(std::memory_order_relaxed) == 0;
  return drives && (busy || spins);
}

rdmapmd_wait Adapter::take_turn() {
  const std::unique_lock lock(guard_.lock, std::try_to_lock);
  rdmapmd_wait wait{-1, kShortestNapNs};
  if (!lock) return wait;
  rdmapmd_progress(group);
  deliver_events();
  if (!has_event_slots()) return {-1, kShortestNapNs};
  rdmapmd_prepare_wait(group, &wait);
  thread_has_prepared_ = wait.timeout_ns < 0 || wait.timeout_ns > kShortestNapNs;
  return wait;
}

// Once it has had the lock, no call that cancellation could cut short is left. It does not wait for ever,
// since a signal handler may have interrupted this thread's own call.
RDMAPMD_INTERPOSE("pthread_cancel", int interposed_cancel(pthread_t thread)) {
  using Clock = std::chrono::steady_clock;
  Guard& guard = shared->guard;
  guard.threads_get_cancelled = true;
  for (const auto limit = Clock::now() + std::chrono::milliseconds(200);
       !guard.calls_hold_cancellation_off && Clock::now() < limit; std::this_thread::yield())
    if (const std::unique_lock lock(guard.lock, std::try_to_lock); lock) break;
  guard.calls_hold_cancellation_off = true;
  return Next<int(pthread_t)>("pthread_cancel").get()(thread);
}

}  // namespace rdmapmd::verbs
