// The facade's verbs objects. As in an rdma-core provider, each extends the struct that the application sees.
// `native` is the object of rdmapmd.h that does the work.
#pragma once

#include <algorithm>

#include "verbs/adapter.h"
#include "verbs/allocator.h"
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

struct CompChannel : ibv_comp_channel {
  EventQueue<ibv_cq*> events;
};

struct Cq : ibv_cq_ex {
  rdmapmd_cq* native = nullptr;
  Allocator allocator;
  UnackedEvents async_events, comp_events;
  std::unique_ptr<EventQueue<ibv_cq*>::Slot> next_comp_event;  // set while the CQ is armed
  // The state of extended polling. The mutex is held from ibv_start_poll to ibv_end_poll.
  std::mutex poll_mutex;
  ibv_wc current{};
  uint64_t polled_at = 0;
  bool wants_timestamps = false;

  static Cq& of(ibv_cq* cq) { return *static_cast<Cq*>(reinterpret_cast<ibv_cq_ex*>(cq)); }
  ibv_cq* as_ibv_cq() { return ibv_cq_ex_to_cq(this); }
  // Queues a completion event on the channel if the CQ is armed, and disarms the CQ.
  void notify();
  void wait_for_acknowledgements() {
    async_events.wait_until_acked();
    comp_events.wait_until_acked();
  }
};

inline rdmapmd_cq* native_of(ibv_cq* cq) { return cq != nullptr ? Cq::of(cq).native : nullptr; }

struct Srq : ibv_srq {
  rdmapmd_srq* native = nullptr;
  Allocator allocator;
  UnackedEvents async_events;

  void wait_for_acknowledgements() { async_events.wait_until_acked(); }
};

// The WRs that the ibv_wr_* calls have built since ibv_wr_start. The mutex is held until ibv_wr_complete or
// ibv_wr_abort.
struct WrBatch {
  std::mutex mutex;
  std::vector<ibv_send_wr> wrs;
  std::vector<ibv_sge> sges;
  std::vector<uint8_t> inline_data;
  int error = 0;  // what ibv_wr_complete will return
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
  rdmapmd_qp* native = nullptr;
  Allocator allocator;
  UnackedEvents async_events;
  std::vector<ibv_gid> multicast_groups;
  // The `qp` fields of the rdma_cm_ids that point to this QP. They are cleared when it is destroyed.
  List<ListItem<ibv_qp*>> cm_id_qp_fields;
  ibv_qp_cap cap{};
  int sq_sig_all = 0;
  bool extended = false;  // created with send_ops_flags, so ibv_qp_to_qp_ex succeeds
  WrBatch batch;

  static Qp& of(ibv_qp* qp) { return *static_cast<Qp*>(reinterpret_cast<ibv_qp_ex*>(qp)); }
  void wait_for_acknowledgements() { async_events.wait_until_acked(); }
  void clear_cm_id_qp_fields() {
    for (; !cm_id_qp_fields.empty(); cm_id_qp_fields.front().unlink())
      if (cm_id_qp_fields.front().member == &qp_base) cm_id_qp_fields.front().member = nullptr;
  }
};

// Queues a native event on its object's context, or a port or device event on every context. It uses the
// adapter's `event_slots`.
void deliver_async_event(Adapter& adapter, const rdmapmd_event& event);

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
