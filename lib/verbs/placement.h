// Which poll group gets which queues. A QP must be in the group of its CQs and its SRQ, and it cannot move,
// since its QPN encodes the group. But verbs reveals only with the first QP which queues belong together, and
// never which thread will use them. So a CQ or an SRQ is placed, or given its group, with its first QP, and
// unrelated queues are kept apart.
#pragma once

#include <array>
#include <unordered_map>

#include "verbs/group.h"

namespace rdmapmd::verbs {

// All calls but note_completion_event() and note_connection() need the adapter's control mutex.
class Placement : NonMovable {
 public:
  explicit Placement(Adapter& adapter) : adapter_(adapter) {}

  // Chooses the group for a QP none of whose queues has been placed. `td` is its thread domain, or null.
  Group& choose(const ibv_td* td, ibv_qp_type type, bool has_channel);
  // Notes that this thread has taken a completion event of the group.
  static void note_completion_event(const Group& group);

  // These count the CQs and SRQs that are placed in a group. A group with none is used again.
  void add_queue(const Group& group) { ++loads_[group.index].queues; }
  void remove_queue(Group& group);

  // Throws std::bad_alloc.
  void add_qp(Group& group, uint32_t number, ibv_qp_type type);
  void remove_qp(uint32_t number);
  // Makes two groups peers, if a QP of `group` with these RTR attributes is connected to a QP of the other.
  void note_connection(Group& group, const ibv_qp_attr& attr);

 private:
  struct Load {
    const void* creator = nullptr;  // the thread or the thread domain whose queues came first
    bool of_thread_domain = false;
    uint32_t queues = 0;
    std::array<bool, 2> has_qps{};  // connected ones, and UD ones
  };

  Load* find_unused_group();

  Adapter& adapter_;
  std::array<Load, kMaxGroups> loads_;
  Mutex qps_mutex_;
  std::unordered_map<uint32_t, Group*> group_of_qp_;
};

}  // namespace rdmapmd::verbs
