// The facade's verbs objects. As in an rdma-core provider, each extends the struct that the application sees.
// `native` is the object of rdmapmd.h that does the work.
#pragma once

#include <algorithm>
#include <forward_list>

#include "verbs/adapter.h"
#include "verbs/allocator.h"
#include "verbs/comp_channel.h"
#include "verbs/event_queue.h"

namespace rdmapmd::verbs {

// Links an object's registry entry into its context's list.
struct ContextLink : ListNode<ContextLink> {};

struct Context : verbs_context {
  std::shared_ptr<Adapter> adapter;
  List<ContextLink> objects;
  EventQueue<ibv_async_event> events;
};

inline Context& context_of(ibv_context* context) { return *static_cast<Context*>(verbs_get_ctx(context)); }

// Returns the adapter of a context, or of any object that has a `context` member.
inline Adapter& adapter_of(ibv_context* context) { return *context_of(context).adapter; }
template <class Object>
Adapter& adapter_of(Object* object) {
  return adapter_of(object->context);
}

// A PD or a parent domain. A parent domain shares the native PD of the PD that it extends.
struct Pd : ibv_pd {
  rdmapmd_pd* native;
  const ibv_td* td = nullptr;
  Allocator allocator{};
};

inline rdmapmd_pd* native_of(ibv_pd* pd) { return static_cast<Pd*>(pd)->native; }

// Constructs a CQ, an SRQ or a QP in memory from the PD's allocator. `pd` may be null.
template <class Queue>
auto make_queue(ibv_pd* pd) {
  return (pd != nullptr ? static_cast<Pd*>(pd)->allocator : Allocator{}).make<Queue>();
}

struct Xrcd : ibv_xrcd {
  rdmapmd_xrcd* native;
};

inline rdmapmd_xrcd* native_of(ibv_xrcd* xrcd) {
  return xrcd != nullptr ? static_cast<Xrcd*>(xrcd)->native : nullptr;
}

// The clock of completion timestamps and ibv_query_rt_values_ex: wall-clock time in nanoseconds.
inline uint64_t read_device_clock() {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<uint64_t>(now.count());
}

// One native CQ of an ibv_cq. There are several only if the CQ's QPs must be in different poll groups.
struct CqPart {
  Group* group = nullptr;
  rdmapmd_cq* native = nullptr;
  bool armed = false;  // guarded by the group's lock
  std::atomic<CqPart*> next = nullptr;
};

// In a CQ and a QP, the members that the data path uses come first. Cold members then lie at both ends, so
// the queues of two threads share no written cache line, however an allocator aligns them.
struct Cq : ibv_cq_ex {
  // The group of `first`, while the CQ is placed and has no other part.
  std::atomic<Group*> only_group = nullptr;
  // Until the CQ is placed (see placement.h), this is an unused native CQ in the lead group. It exists so
  // that ibv_create_cq fails if the device cannot create such a CQ.
  CqPart first;
  std::atomic<bool> placed = false;
  std::atomic<CqPart*> polled_first = &first;  // rotates, so that no part is starved
  // The state of extended polling. The lock is held from ibv_start_poll to ibv_end_poll.
  BiasedLock poll_lock;
  ibv_wc current{};
  uint64_t polled_at = 0;
  bool wants_timestamps = false;
  Mutex arming_mutex;  // held to arm the CQ, and to place it or add a part
  bool solicited_only = false;
  std::atomic<bool> armed = false;
  QueuedEvents queued_events{*this};
  UnackedEvents comp_events, async_events;
  std::forward_list<CqPart> other_parts;
  Allocator allocator;

  static Cq& of(ibv_cq* cq) { return *static_cast<Cq*>(reinterpret_cast<ibv_cq_ex*>(cq)); }
  ibv_cq* as_ibv_cq() { return ibv_cq_ex_to_cq(this); }
  // Moves a CQ that is not placed to a group, or leaves it in the lead group if that fails. Returns its
  // group. This and native_in() need the control mutex.
  Group& place(Group& wanted);
  // Returns the native CQ in a group, and makes it if necessary. Returns null after a failure.
  rdmapmd_cq* native_in(Group& group);
  // Takes the notification of the part in this group. If the CQ is armed, that disarms it and queues a
  // completion event on the channel.
  void notify(Group& group);
  void wait_for_acknowledgements() {
    async_events.wait_until_acked();
    comp_events.wait_until_acked();
  }
};

struct Srq : ibv_srq {
  // Null until the SRQ is placed. Until then `native` is in the lead group, and needs the control mutex too.
  std::atomic<Group*> group = nullptr;
  rdmapmd_srq* native = nullptr;
  uint32_t max_sge = 0;
  // The wr_id and SGEs of each WR that was posted before the SRQ was placed.
  std::vector<std::pair<uint64_t, std::vector<ibv_sge>>> early_receives;
  Allocator allocator;
  UnackedEvents async_events;

  // As Cq::place().
  Group& place(Group& wanted);
  void wait_for_acknowledgements() { async_events.wait_until_acked(); }
};

// The WRs that the ibv_wr_* calls have built since ibv_wr_start. The lock is held until ibv_wr_complete or
// ibv_wr_abort.
struct WrBatch {
  ibv_send_wr* current = nullptr;  // the WR that the setters fill in, or null
  uint32_t count = 0, capacity = 0;
  int error = 0;  // what ibv_wr_complete will return
  // Room for the largest batch so far. Each WR's `sg_list` points to its own part of `data`, which has either
  // its SGEs, or one SGE followed by inline data.
  std::vector<ibv_send_wr> wrs;
  std::vector<ibv_sge> data;
  BiasedLock lock;
};

// ibv_qp_ex as the latest release of verbs.h has it, whichever release we are built with.
template <class Declared>
struct WithWrFlush : Declared {
  void (*wr_flush)(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, size_t length, uint8_t type,
                   uint8_t level);
};
template <class Declared>
  requires requires { &Declared::wr_flush; }
struct WithWrFlush<Declared> : Declared {};
using QpEx = WithWrFlush<ibv_qp_ex>;

struct Qp : QpEx {
  Group* group = nullptr;
  rdmapmd_qp* native = nullptr;
  ibv_qp_cap cap{};
  WrBatch batch;
  Allocator allocator;
  UnackedEvents async_events;
  std::vector<ibv_gid> multicast_groups;
  // The fields of rdma_cm_ids that point to this QP. They are cleared when it is destroyed. The lead group's
  // lock guards the list, and is taken for it only if the QP has ever had an id.
  List<ListItem<ibv_qp*>> cm_id_qp_fields;
  std::atomic<bool> had_cm_id = false;
  int sq_sig_all = 0;
  bool extended = false;  // created with send_ops_flags, so ibv_qp_to_qp_ex succeeds

  static Qp& of(ibv_qp* qp) { return *static_cast<Qp*>(reinterpret_cast<ibv_qp_ex*>(qp)); }
  void wait_for_acknowledgements() { async_events.wait_until_acked(); }
  void clear_cm_id_qp_fields() {
    for (; !cm_id_qp_fields.empty(); cm_id_qp_fields.front().unlink())
      if (cm_id_qp_fields.front().member == &qp_base) cm_id_qp_fields.front().member = nullptr;
  }
};

// Sets the state that the application sees. Verbs calls and CM events do that under different locks.
inline void set_state(ibv_qp* qp, ibv_qp_state state) {
  std::atomic_ref(qp->state).store(state, std::memory_order_relaxed);
}
// Changes the native QP, under its group's lock, which the caller holds. Returns 0 or a negative errno.
RDMAPMD_SHARED int modify_native_qp(Qp& qp, const ibv_qp_attr& attr, int mask);

// Queues a native event on its object's context, or a port or device event on every context. It takes one of
// the `slots` for each.
void deliver_async_event(Adapter& adapter, const rdmapmd_event& event, AsyncEventSlots& slots);

// The bytes of device memory that a process can allocate.
uint64_t max_dm_size(const Adapter& adapter);

// These fill in the function pointers that the inline functions of verbs.h call.
void install_memory_ops(verbs_context& context);
void install_dm_ops(verbs_context& context);
void install_cq_ops(verbs_context& context);
void install_srq_ops(verbs_context& context);
void install_qp_ops(verbs_context& context);
void install_xrcd_ops(verbs_context& context);
void install_wr_ops(QpEx& ops);

}  // namespace rdmapmd::verbs
