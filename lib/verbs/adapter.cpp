// Opening and closing the adapter and its poll groups.
#include "verbs/adapter.h"

#include "support/rollback.h"
#include "verbs/capture.h"
#include "verbs/environment.h"
#include "verbs/interpose.h"

namespace rdmapmd::verbs {
namespace {

struct ProcessState {
  std::mutex mutex;
  Adapter* adapter = nullptr;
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
  wrap_signal_handlers();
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
    const SignalDeferral no_signals;
    const NoCancellation no_cancel;
    const std::scoped_lock closing(process_state->mutex);
    if (used->usable() && --used->users_ == 0) delete std::exchange(process_state->adapter, nullptr);
  });
}

// If the mutex is taken, another thread is opening or closing the device, which publishes the state anyway.
void Adapter::publish_now(Publisher::Reason reason) {
  if (process_state == nullptr) return;  // this library's constructors have not run
  const NoCancellation no_cancel;
  const std::unique_lock lock(process_state->mutex, std::try_to_lock);
  Adapter* adapter = lock ? process_state->adapter : nullptr;
  if (adapter != nullptr && adapter->publisher.is_own() && adapter->usable())
    adapter->publisher.request(reason, adapter->progress_thread.wake_fd().number());
}

Adapter::Adapter(rdmapmd_device* opened, rdmapmd_group* first_group)
    : device(opened),
      unpinned(api.expect_faults(opened) == 0),
      groups_{std::make_unique<Group>(*this, first_group, 0)} {
  progress_thread.start(*this);
}

Adapter::~Adapter() {
  progress_thread.stop();
  publisher.finish();
  for (size_t i = 1; i < group_count(); ++i) api.destroy_group(group(i).native);
  close_native(device, lead().native);
}

// A PMD does not check its file descriptors as we do. If the program has closed our eventfd, it may have
// closed those too, so the whole device is abandoned.
bool Adapter::usable() {
  if (progress_thread.wake_fd().get() < 0) abandoned_ = true;
  return !abandoned();
}

bool Adapter::add_group() {
  const size_t index = group_count();
  rdmapmd_group* native = api.create_group(device);
  if (native == nullptr) return false;
  const auto adopt = [&] {
    value_of(start_capture(native));
    groups_[index] = std::make_unique<Group>(*this, native, index);
  };
  if (try_quietly(adopt) != 0) {
    api.destroy_group(native);
    return false;
  }
  ++group_count_;
  progress_thread.wake(group(index).bit);
  return true;
}

// Data-path calls that began before `cancel_seen` was set have not disabled cancellation, so this waits for
// them by taking each group's lock once. The wait is bounded, since an exiting process never releases those
// locks.
RDMAPMD_INTERPOSE("pthread_cancel", int interposed_cancel(pthread_t thread)) {
  using Clock = std::chrono::steady_clock;
  static std::atomic<bool> old_calls_drained = false;
  cancel_seen = true;
  size_t drained = 0;
  for (const auto limit = Clock::now() + std::chrono::milliseconds(200);
       !old_calls_drained && Clock::now() < limit; std::this_thread::yield()) {
    const SignalDeferral no_signals;
    const std::unique_lock lock(process_state->mutex, std::try_to_lock);
    if (!lock) continue;
    const Adapter* adapter = process_state->adapter;
    const size_t count = adapter != nullptr ? adapter->group_count() : 0;
    while (drained < count && adapter->group(drained).is_between_calls()) ++drained;
    if (drained >= count) break;
  }
  old_calls_drained = true;
  return NextSymbol<int(pthread_t)>("pthread_cancel").get()(thread);
}

}  // namespace rdmapmd::verbs
