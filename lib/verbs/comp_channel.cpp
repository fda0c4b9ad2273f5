#include "verbs/comp_channel.h"

#include <fcntl.h>

#include <bit>
#include <chrono>

#include "support/rollback.h"
#include "verbs/control.h"

using namespace rdmapmd::verbs;

CompChannel::CompChannel(ibv_context* owner, rdmapmd_comp_channel* own_native)
    : ibv_comp_channel{.context = owner, .fd = api.comp_channel_fd(own_native)}, native(own_native) {}

void CompChannel::on_arm(Cq& cq, GroupSet group) {
  const std::scoped_lock lock(mutex_);
  groups_.store(groups_ | group, std::memory_order_relaxed);
  last_armed_ = &cq;
  end_mask_until_armed();
}

void CompChannel::push(Cq& cq) {
  const std::scoped_lock lock(mutex_);
  ++cq.queued_events.count;
  queued_.push_back(cq.queued_events);
  end_mask_until_armed();
  api.signal_comp_channel(native);
}

void CompChannel::forget(Cq& cq) {
  const std::scoped_lock lock(mutex_);
  if (last_armed_ == &cq) last_armed_ = nullptr;
  cq.queued_events.unlink();
  // Without this, the descriptor would stay readable. This may consume a peer's signal for another CQ, which
  // is harmless: push() signals again when that CQ's event is queued.
  if (queued_.empty() && api.wait_comp_channel(native, 0) == 0) api.reset_comp_channel(native);
}

Cq* CompChannel::take_queued() {
  const std::scoped_lock lock(mutex_);
  if (queued_.empty()) return nullptr;
  QueuedEvents& oldest = queued_.front();
  oldest.unlink();
  if (--oldest.count != 0) queued_.push_back(oldest);
  oldest.cq.comp_events.count_reported();
  return &oldest.cq;
}

void CompChannel::poll_groups() {
  for (GroupSet left = groups_; left != 0; left &= left - 1)
    adapter_of(context).group(static_cast<size_t>(std::countr_zero(left))).poll_for_events();
}

// Polls many times, since a full ring of other packets may be ahead of the one that caused the signal.
Cq* CompChannel::poll_after_signal() {
  constexpr int kPollsForAFullRing = 256;
  Cq* cq = take_queued();
  for (int polls = 0; cq == nullptr && polls < kPollsForAFullRing; ++polls) {
    poll_groups();
    cq = take_queued();
  }
  return cq;
}

// Busy-polls before sleeping, since a sleep and wake-up cost several microseconds. Each time that finds no
// event, the number of waits that skip it doubles.
Cq* CompChannel::poll_briefly() {
  using std::chrono::steady_clock;
  constexpr auto kLongest = std::chrono::microseconds(20);
  constexpr unsigned kMaxSkipped = 256;
  Cq* cq = nullptr;
  for (const auto end = steady_clock::now() + kLongest; cq == nullptr && steady_clock::now() < end;
       cq = take_queued())
    poll_groups();
  waits_since_poll_ = 0;
  waits_to_skip_ = cq == nullptr ? std::min(2 * waits_to_skip_ + 1, kMaxSkipped) : 0;
  return cq;
}

// Lets peers signal the channel again. `cq` is the event that the caller has found, if any, and the result is
// the one to report.
//
// A peer's packet may add no completion after all, as when it finds no receive WR. A caller that has seen the
// descriptor readable must not block then, so it gets an event for a CQ with nothing new, which verbs allows.
Cq* CompChannel::unmask(Cq* cq, bool was_readable) {
  api.reset_comp_channel(native);
  if (cq == nullptr || std::atomic_ref(refcnt) > 1) poll_groups();
  const std::scoped_lock lock(mutex_);
  if (!queued_.empty()) {
    api.signal_comp_channel(native);
  } else if (cq == nullptr && was_readable && last_armed_ != nullptr) {
    cq = last_armed_;
    cq->comp_events.count_reported();
  }
  if (cq != nullptr && queued_.empty()) mask_until_armed(*cq);
  return cq;
}

// Masks the channel until the CQ is armed again. After one CqPart has notified, the others are still armed,
// and peers would signal for them. A channel that has other CQs cannot be masked, so there such a signal
// gives a spurious event.
void CompChannel::mask_until_armed(const Cq& cq) {
  if (cq.first.next != nullptr && !cq.armed && std::atomic_ref(refcnt) == 1)
    masked_until_armed_ |= api.mask_comp_channel(native) != 0;
}

void CompChannel::end_mask_until_armed() {
  if (std::exchange(masked_until_armed_, false)) api.reset_comp_channel(native);
}

// While the channel is masked, the thread must neither be cancelled nor run a signal handler, which may not
// return.
Cq* CompChannel::pop() {
  {
    const SignalDeferral no_signals;
    const rdmapmd::NoCancellation no_cancel;
    if (api.mask_comp_channel(native) != 0) {
      const bool polls = ++waits_since_poll_ > waits_to_skip_ && (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0;
      if (Cq* cq = unmask(polls ? poll_briefly() : nullptr, false)) return cq;
    }
    // The descriptor is checked even if masking found no signal, since a peer that was preempted may write to
    // it after a reset.
    if (api.wait_comp_channel(native, 0) == 0)
      if (Cq* cq = unmask(poll_after_signal(), true)) return cq;
  }
  for (;;) {
    if (with_errno(-api.wait_comp_channel(native, 1)) != 0) return nullptr;
    const SignalDeferral no_signals;
    const rdmapmd::NoCancellation no_cancel;
    if (Cq* cq = unmask(poll_after_signal(), false)) return cq;
  }
}

RDMAPMD_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return create<CompChannel>(context, [=](CompChannel*& created) {
    rdmapmd_comp_channel* native = api.create_comp_channel(adapter_of(context).device);
    if (native == nullptr) return api.error_code();
    rdmapmd::Rollback made([native] { api.destroy_comp_channel(native); });
    created = new CompChannel(context, native);
    made.cancel();
    register_object(created, {.context = context,
                              .destroy_native = [native] { return -api.destroy_comp_channel(native); },
                              .free = [created](bool) { delete created; }});
    return 0;
  });
}

RDMAPMD_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) { return destroy(channel); }

RDMAPMD_EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  if (with_errno(adapter_of(channel).abandoned() ? EIO : 0) != 0) return -1;
  Cq* notified = static_cast<CompChannel*>(channel)->pop();
  if (notified == nullptr) return -1;
  *cq = notified->as_ibv_cq();
  *cq_context = notified->cq_context;
  Placement::note_completion_event(*notified->first.group);
  return 0;
}
