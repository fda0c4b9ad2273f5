// The facade's objects. Each begins with what the application sees.
#pragma once

#include <algorithm>

#include "verbs/adapter.h"
#include "verbs/allocator.h"
#include "verbs/mailbox.h"

namespace rdmapmd::verbs {

struct OfContext : ListNode<OfContext> {};

struct Context : verbs_context {
  std::shared_ptr<Adapter> adapter;
  List<OfContext> objects;
  Mailbox<ibv_async_event> events;
};

inline Context& context_of(ibv_context* context) { return *static_cast<Context*>(verbs_get_ctx(context)); }

// Of a context, or of anything that has one.
inline Adapter& adapter_of(ibv_context* context) { return *context_of(context).adapter; }
template <class Object>
Adapter& adapter_of(Object* object) {
  return adapter_of(object->context);
}

// A parent domain shares the native PD of the one that it extends.
struct Pd : ibv_pd {
  rdmapmd_pd* native;
  Allocator allocator{};
};

inline rdmapmd_pd* native_of(ibv_pd* pd) { return static_cast<Pd*>(pd)->native; }

// A CQ, an SRQ or a QP, in memory from the PD's allocator. `pd` may be null.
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

// The adapter's clock.
inline uint64_t time_stamp() {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<uint64_t>(now.count());
}

struct Channel : ibv_comp_channel {
  Mailbox<ibv_cq*> notifications;
};

struct Cq : ibv_cq_ex {
  rdmapmd_cq* native = nullptr;
  Allocator allocator;
  Receipts receipts, notifications;
  std::unique_ptr<Mailbox<ibv_cq*>::Slot> next_notification;  // while it is armed
  // An extended poll holds the mutex from its start to its end.
  std::mutex polling;
  ibv_wc current{};
  uint64_t polled_at = 0;
  bool stamps = false;

  static Cq& of(ibv_cq* cq) { return *static_cast<Cq*>(reinterpret_cast<ibv_cq_ex*>(cq)); }
  ibv_cq* plain() { return ibv_cq_ex_to_cq(this); }
  void notify();
  void wait_for_acknowledgements() {
    receipts.wait_until_paid();
    notifications.wait_until_paid();
  }
};

inline rdmapmd_cq* native_of(ibv_cq* cq) { return cq != nullptr ? Cq::of(cq).native : nullptr; }

struct Srq : ibv_srq {
  rdmapmd_srq* native = nullptr;
  Allocator allocator;
  Receipts receipts;

  void wait_for_acknowledgements() { receipts.wait_until_paid(); }
};

// The requests that the ibv_wr_* calls have made since ibv_wr_start.
struct Draft {
  std::mutex mutex;
  std::vector<ibv_send_wr> requests;
  std::vector<ibv_sge> parts;
  std::vector<uint8_t> inline_data;
  int error = 0;
};

struct Qp : ibv_qp_ex {
  rdmapmd_qp* native = nullptr;
  Allocator allocator;
  Receipts receipts;
  std::vector<ibv_gid> multicast_groups;
  List<ListItem<ibv_qp*>>
      cm_id_fields;  // the `qp` of each rdma_cm_id that has it, cleared when it is destroyed
  ibv_qp_cap cap{};
  int signals_all = 0;
  bool extended = false;
  Draft draft;

  static Qp& of(ibv_qp* qp) { return *static_cast<Qp*>(reinterpret_cast<ibv_qp_ex*>(qp)); }
  void wait_for_acknowledgements() { receipts.wait_until_paid(); }
  void leave_cm_ids() {
    for (; !cm_id_fields.empty(); cm_id_fields.front().unlink())
      if (cm_id_fields.front().member == &qp_base) cm_id_fields.front().member = nullptr;
  }
};

// It takes its memory from the adapter's `event_slots`.
void deliver_async_event(Adapter& adapter, const rdmapmd_event& event);

// Each file fills in the calls that verbs.h makes through the context.
void offer_memory(verbs_context& context);
void offer_cqs(verbs_context& context);
void offer_srqs(verbs_context& context);
void offer_qps(verbs_context& context);
void offer_xrcds(verbs_context& context);
void offer_work_requests(ibv_qp_ex& qp);

}  // namespace rdmapmd::verbs
