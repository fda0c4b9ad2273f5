#pragma once

#include "verbs/group.h"

namespace rdmapmd::verbs {

struct Cq;

// A CQ's completion events that the application has not read.
struct QueuedEvents : ListNode<QueuedEvents> {
  explicit QueuedEvents(Cq& own) : cq(own) {}

  Cq& cq;
  uint64_t count = 0;
};

// A completion channel. Its descriptor is the native channel's, so on shared memory a peer makes it readable,
// and the thread that wakes polls the CQ's group itself. It is readable while any event is queued.
class CompChannel : public ibv_comp_channel, NonMovable {
 public:
  CompChannel(ibv_context* owner, rdmapmd_comp_channel* own_native);

  // Notes that a CQ is about to be armed in this group.
  void on_arm(Cq& cq, GroupSet group);
  // Queues an event. The caller holds the lock of one of the CQ's groups.
  void push(Cq& cq);
  // Waits for the next event. Returns null, with errno set, if the wait fails.
  Cq* pop();
  // Discards the events of a CQ that is being destroyed.
  void forget(Cq& cq);

  rdmapmd_comp_channel* const native;

 private:
  Cq* take_queued();
  void poll_groups();
  Cq* poll_after_signal();
  Cq* poll_briefly();
  Cq* unmask(Cq* cq, bool was_readable);
  // The caller of these two holds `mutex_`.
  void mask_until_armed(const Cq& cq);
  void end_mask_until_armed();

  std::atomic<GroupSet> groups_ = 0;  // the groups in which one of its CQs has ever been armed
  std::atomic<unsigned> waits_since_poll_ = 0, waits_to_skip_ = 0;
  Mutex mutex_;
  List<QueuedEvents> queued_;
  Cq* last_armed_ = nullptr;
  bool masked_until_armed_ = false;
};

}  // namespace rdmapmd::verbs
