// The adapter's life, and its progress thread.
#include "verbs/adapter.h"

#include <dlfcn.h>
#include <poll.h>
#include <sys/prctl.h>

#include "verbs/environment.h"
#include "verbs/objects.h"

namespace rdmapmd::verbs {
namespace {

constexpr int64_t kShortestNapNs = 20'000;
constexpr int64_t kLongestNapNs = 2'000'000;
// More calls than this between two looks mean a loop that will poll again.
constexpr uint64_t kBusyCalls = 16;

struct Shared {
  std::mutex mutex;
  std::weak_ptr<Adapter> adapter;
  Guard guard;
};

// Never destroyed, since threads may use it while the process exits. A forked child starts anew.
Shared* shared = new Shared;

void bump(std::atomic<uint64_t>& count) {
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

}  // namespace

Result<std::shared_ptr<Adapter>> Adapter::share() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    if (const auto adapter = std::exchange(shared, new Shared)->adapter.lock()) adapter->inherited_ = true;
  });
  const std::scoped_lock lock(shared->mutex);
  if (auto adapter = shared->adapter.lock()) return adapter;
  auto opened = open_from_environment();
  RDMAPMD_TRY(opened);
  // The lock keeps the next one from being opened before this one has closed.
  std::shared_ptr<Adapter> adapter(new Adapter(opened->first, opened->second), [](Adapter* last) {
    const std::scoped_lock closing(shared->mutex);
    delete last;
  });
  shared->adapter = adapter;
  return adapter;
}

Adapter::Adapter(rdmapmd_device* opened, rdmapmd_group* own_group)
    : device(opened),
      group(own_group),
      guard_(shared->guard),
      wake_fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      thread_(start_deaf_thread([this] { serve(); })) {}

Adapter::~Adapter() {
  stopping_ = true;
  eventfd_write(wake_fd_, 1);
  thread_.join();
  close(wake_fd_);
  rdmapmd_destroy_group(group);
  rdmapmd_close(device);
}

void Adapter::count_armed_cqs(int change) {
  if (armed_cqs_.fetch_add(change, std::memory_order_relaxed) == 0) thread_has_prepared_ = true;
}

// The rare event that a post raises can wait for the next poll, or for the thread, unless someone may be
// asleep for it.
void Adapter::after_call(Call::Kind kind) {
  bump(kind == Call::Kind::empty_poll ? empty_polls_ : other_calls_);
  last_call_was_empty_.store(kind == Call::Kind::empty_poll, std::memory_order_relaxed);
  if (kind == Call::Kind::post && !thread_has_prepared_ && armed_cqs_.load(std::memory_order_relaxed) == 0)
    return;
  const int error = errno;
  deliver_events();
  if (std::exchange(thread_has_prepared_, false)) eventfd_write(wake_fd_, 1);
  errno = error;
}

void Adapter::deliver_events() {
  for (void* cq = nullptr; rdmapmd_poll_notifications(group, &cq, 1) == 1;) static_cast<Cq*>(cq)->notify();
  for (rdmapmd_event event; rdmapmd_poll_events(group, &event, 1) == 1;) deliver_async_event(*this, event);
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

    std::array<pollfd, 2> watched{{{wake_fd_, POLLIN}, {wait.fd, POLLIN}}};
    const timespec timeout{wait.timeout_ns / std::nano::den, wait.timeout_ns % std::nano::den};
    ppoll(watched.data(), watched.size(), wait.timeout_ns < 0 ? nullptr : &timeout, nullptr);
    if (eventfd_t count = 0; watched[0].revents != 0) eventfd_read(wake_fd_, &count);
  }
}

// After a post or a completion a program may watch its own memory, or sleep. After an empty poll it polls
// again.
bool Adapter::application_is_polling() {
  const uint64_t polls = empty_polls_.load(std::memory_order_relaxed);
  const uint64_t calls = other_calls_.load(std::memory_order_relaxed);
  const bool spins = std::exchange(empty_polls_seen_, polls) != polls &&
                     last_call_was_empty_.load(std::memory_order_relaxed) &&
                     armed_cqs_.load(std::memory_order_relaxed) == 0;
  return calls - std::exchange(other_calls_seen_, calls) > kBusyCalls || spins;
}

rdmapmd_wait Adapter::take_turn() {
  const std::unique_lock lock(guard_.lock, std::try_to_lock);
  rdmapmd_wait wait{-1, kShortestNapNs};
  if (!lock) return wait;
  rdmapmd_progress(group);
  deliver_events();
  rdmapmd_prepare_wait(group, &wait);
  thread_has_prepared_ = wait.timeout_ns < 0 || wait.timeout_ns > kShortestNapNs;
  return wait;
}

RDMAPMD_EXPORT int stand_in_cancel(pthread_t thread) __asm__("pthread_cancel");

// Once it has had the lock, no call that cancellation could cut short is left.
int stand_in_cancel(pthread_t thread) {
  {
    const std::scoped_lock lock(shared->guard.lock);
    shared->guard.threads_get_cancelled = true;
  }
  return reinterpret_cast<int (*)(pthread_t)>(dlsym(RTLD_NEXT, "pthread_cancel"))(thread);
}

}  // namespace rdmapmd::verbs
