#include "verbs/group.h"

#include <bit>

#include "verbs/environment.h"
#include "verbs/objects.h"

namespace rdmapmd::verbs {

[[gnu::tls_model("initial-exec")]] constinit thread_local GroupSet groups_of_this_thread = 0;
std::atomic<bool> cancel_seen = false;

// On UDP, doorbell batches are large, to amortise the system call. On a ring, such a batch would leave the
// receiver idle.
Group::Group(Adapter& owner, rdmapmd_group* opened, size_t own_index)
    : adapter(owner),
      native(opened),
      index(own_index),
      bit(GroupSet{1} << own_index),
      doorbells_(device_kind() == DeviceKind::udp ? 64 : 16) {}

int Group::set_cancel_state(int state) {
  pthread_setcancelstate(state, &state);
  return state;
}

// A control call neither gains the lock's bias nor replaces the group's `user_`, since one thread often sets
// up the queues of others.
void Group::lock_without_bias(Call::Kind kind) {
  const bool on_data_path = kind != Call::Kind::control;
  lock_.lock_mutex(on_data_path);
  groups_of_this_thread |= bit;
  const void* user = user_.load(std::memory_order_relaxed);
  if (user == nullptr || (on_data_path && user != this_thread()))
    user_.store(this_thread(), std::memory_order_relaxed);
}

void Group::count_armed_cqs(int change) {
  armed_cqs_.store(armed_cqs_.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
  calls_until_housekeeping_ = 1;
  if (change < 0) return;
  end_run(false);
  increment(arms_);
  if (unwatched_.load(std::memory_order_relaxed)) must_wake_thread_ = true;
}

// Doorbells are not batched while a CQ is armed, since the program may then sleep after any post.
void Group::end_run(bool by_poll) {
  if (doorbells_.end_run(by_poll && armed_cqs_.load(std::memory_order_relaxed) == 0)) api.flush(native);
}

// Each poll takes a burst at most. The limit keeps a peer that goes on sending from holding the caller here.
void Group::drain() {
  constexpr int kPolls = 64;
  for (int i = 0; i < kPolls; ++i) api.progress(native);
}

void Group::poll_for_events() {
  const Call call(*this, Call::Kind::short_poll);
  api.progress(native);
  calls_until_housekeeping_ = 1;
}

// While a CQ is armed, a thread may be asleep on its channel, so every call delivers the events.
void Group::do_housekeeping(Call::Kind kind) {
  const int error = errno;
  if (kind == Call::Kind::failed_post) end_run(true);
  poll_if_overdue(kind);
  deliver_events();
  if (std::exchange(must_wake_thread_, false)) adapter.progress_thread.wake(bit);
  calls_until_housekeeping_ = armed_cqs_.load(std::memory_order_relaxed) != 0 ? 1 : kHousekeepingInterval;
  errno = error;
}

// Polls the group in two cases. After many calls with no poll, the caller has been locking the progress
// thread out, and peers need answers. After a failed post, the program may retry on a full send queue, which
// only received ACKs can drain.
void Group::poll_if_overdue(Call::Kind kind) {
  constexpr uint64_t kMaxCallsWithoutProgress = 64;
  if (kind == Call::Kind::failed_post ||
      (polls_ == polls_at_housekeeping_ && calls_ - calls_at_progress_ >= kMaxCallsWithoutProgress)) {
    if (doorbells_.end_batch()) api.flush(native);
    api.progress(native);
    increment(polls_);
  }
  if (std::exchange(polls_at_housekeeping_, polls_.load()) != polls_) calls_at_progress_ = calls_;
}

// Allocates the slots for one asynchronous event. The lead group needs one for each context, since a port
// event goes to all. Returns false if memory is short, and asynchronous events then stay queued in the group.
bool Group::reserve_event_slots() {
  const size_t needed = is_lead() ? adapter.contexts.size() : 1;
  const auto allocate = [this, needed] {
    while (event_slots_.size() < needed)
      event_slots_.push_back(std::make_unique<EventQueue<ibv_async_event>::Slot>());
  };
  return event_slots_.size() >= needed || try_quietly(allocate) == 0;
}

// Every group reports a failure of the device, so device events are taken only from the lead group.
void Group::deliver_events() {
  for (void* cq = nullptr; api.poll_notifications(native, &cq, 1) == 1;) static_cast<Cq*>(cq)->notify(*this);
  for (rdmapmd_event event; reserve_event_slots() && api.poll_events(native, &event, 1) == 1;) {
    if (event.context == nullptr && !is_lead()) continue;
    if (event.context == nullptr) adapter.publisher.on_port_event();
    deliver_async_event(adapter, event, event_slots_);
  }
  if (!is_lead() || !adapter.on_cm_event) return;
  for (rdmapmd_cm_event event; api.poll_cm_events(native, &event, 1) == 1;) adapter.on_cm_event(event);
}

// A connected group is always polled, since it has to answer the caller's packets. Any other group is polled
// only if the application has not polled it since progress_groups() last considered it.
void Group::progress_groups(Adapter& adapter, GroupSet connected, GroupSet polled) {
  constexpr unsigned kPollsBetweenRounds = 8;
  [[gnu::tls_model("initial-exec")]] static thread_local unsigned empty_polls = 0;
  const GroupSet others = ++empty_polls % kPollsBetweenRounds == 0 ? groups_of_this_thread : 0;
  for (GroupSet left = (connected | others) & ~polled; left != 0; left &= left - 1) {
    const auto next = static_cast<size_t>(std::countr_zero(left));
    Group* group = next < adapter.group_count() ? &adapter.group(next) : nullptr;
    const void* user = group != nullptr ? group->user_.load(std::memory_order_relaxed) : nullptr;
    if (group == nullptr || (user != nullptr && user != this_thread())) {
      groups_of_this_thread &= ~(GroupSet{1} << next);
      continue;
    }
    if ((connected & group->bit) != 0 || group->polls_ == group->polls_when_checked_) {
      const Call call(*group, Call::Kind::empty_poll);
      api.progress(group->native);
    }
    group->polls_when_checked_.store(group->polls_, std::memory_order_relaxed);
  }
}

Group::Activity Group::activity() const {
  const uint64_t calls = calls_;
  Activity now{polls_, calls, 0, arms_, calls_at_empty_poll_ == calls, armed_cqs_ != 0};
  for (size_t i = 0; i < adapter.group_count(); ++i) {
    const Group& other = adapter.group(i);
    if (other.user_ != user_) continue;
    now.calls_of_thread += other.calls_;
    now.thread_is_in_call |= other.lock_.is_held();
  }
  return now;
}

std::optional<rdmapmd_wait> Group::poll_in_background(bool unattended, int64_t nap_ns) {
  const std::unique_lock lock(lock_, std::try_to_lock);
  if (!lock) return std::nullopt;
  unwatched_.store(false, std::memory_order_relaxed);
  if (unattended && user_ != nullptr) user_ = nullptr;
  if (unattended || doorbells_.has_deferred()) end_run(false);
  api.progress(native);
  deliver_events();
  if (!reserve_event_slots()) return std::nullopt;
  rdmapmd_wait wait{};
  api.prepare_wait(native, &wait);
  must_wake_thread_ = (wait.timeout_ns < 0 ? INT64_MAX : wait.timeout_ns) > nap_ns;
  if (must_wake_thread_) calls_until_housekeeping_ = 1;
  return wait;
}

}  // namespace rdmapmd::verbs
