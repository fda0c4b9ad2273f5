// The objects of our librdmacm. An rdma_cm_id wraps an endpoint of the native API (rdmapmd_cm), which runs
// the CM protocol. Every endpoint is in the adapter's lead group, whose lock is "the group lock" here.
#pragma once

#include <rdma/rdma_cma.h>

#include <span>

#include "support/list.h"
#include "verbs/objects.h"

namespace rdmapmd::rdmacm {

using verbs::Adapter;
using verbs::api;
using verbs::Group;
using verbs::set_state;

// Reason codes of a REJ.
inline constexpr uint16_t kRejConsumerDefined = 28, kRejVendorOptionNotSupported = 35;

// The verbs context and default PD that the ids of a process share, like librdmacm's cma_device. They are
// never closed.
struct CmDevice {
  // Keeps the adapter open, since some programs close `context` although it is not theirs.
  std::shared_ptr<Adapter> shared_adapter;
  ibv_context* context;
  ibv_pd* pd;
  ibv_xrcd* xrcd = nullptr;  // the default XRCD, opened on first use
  bool is_loopback = false;  // the device reaches only this host, as shared memory does
  // The CmDevice that this one replaced. It is kept for the ids that still point to it.
  CmDevice* replaced = nullptr;

  // Returns the process's device, which is opened on first use. Returns null, with errno set, if that fails.
  static CmDevice* get();
  [[nodiscard]] Adapter& adapter() const { return *shared_adapter; }
};

// An id's membership of a multicast group, from one call of rdma_join_multicast.
struct Membership {
  ibv_gid gid;
  bool full_member;  // false for a send-only member, whose QP is not attached
  verbs::UnackedEvents unacked;
};

// An rdma_cm_event with the storage for its private data, like librdmacm's cma_event.
struct Event : rdma_cm_event {
  std::array<uint8_t, sizeof(rdmapmd_cm_event::private_data)> data;
  verbs::UnackedEvents* unacked;           // of the id that waits for this event's acknowledgement
  std::shared_ptr<Membership> membership;  // set for the event of a join
};

using CmEventQueue = verbs::EventQueue<std::unique_ptr<Event>>;
// An event, together with the memory that links it into a queue.
using EventSlot = std::unique_ptr<CmEventQueue::Slot>;
EventSlot make_event(const rdma_cm_event& details = {});

struct Id;

struct EventChannel : rdma_event_channel {
  CmDevice* cm_device;
  CmEventQueue events;
  List<Id> ids;  // guarded by the group lock
};

// An rdma_cm_id with its private state, like librdmacm's cma_id_private.
struct Id : rdma_cm_id, ListNode<Id> {
  enum class State : uint8_t {
    idle,        // no connection has been started; a listener stays here
    unaccepted,  // created by a connection request that has not been accepted
    active,      // from rdma_connect or rdma_accept until the event that ends the connection
    ended
  };

  CmDevice* cm_device = nullptr;
  rdmapmd_cm* native = nullptr;  // null after destroy_endpoint()
  verbs::UnackedEvents unacked;
  // The link by which the QP clears `qp` when it is destroyed. It is guarded by the group lock.
  std::optional<ListItem<ibv_qp*>> qp_field;
  // The connection's QP if it is not in the lead group, with a link like `qp_field`. An endpoint modifies
  // only a QP in its own group, so this library drives this QP through its states, as librdmacm does.
  ibv_qp* driven_qp = nullptr;
  std::optional<ListItem<ibv_qp*>> driven_qp_field;
  State state = State::idle;
  bool synchronous = false;  // the id has a private channel, on which its calls wait
  ibv_sa_path_rec path{};
  uint8_t traffic_class = 0;
  std::optional<uint8_t> ack_timeout;
  rdma_conn_param request_param{};  // from the connection request that created this id
  // The ai_connect of an rdma_addrinfo, which is sent before the caller's private data.
  std::vector<uint8_t> connect_data;
  // Set on a listener by rdma_create_ep. rdma_get_request creates the QP of each new id with it.
  std::optional<ibv_qp_init_attr> qp_init_attr;
  // A listener's backlog, and its connection requests that are queued on the channel and not yet read.
  int backlog = 0, queued_requests = 0;
  // Preallocated events, since delivery cannot report a lack of memory. Any id may get DEVICE_REMOVAL, and a
  // connection up to four more events.
  std::array<EventSlot, 5> spare_events{make_event()};
  uint8_t spares_used = 0;
  verbs::Mutex memberships_mutex;  // taken before the group lock
  std::vector<std::shared_ptr<Membership>> memberships;

  static Id& of(rdma_cm_id* id) { return *static_cast<Id*>(id); }
  [[nodiscard]] EventChannel& event_channel() const { return *static_cast<EventChannel*>(channel); }

  // The functions from here to destroy_endpoint() need the group lock.

  // Sets the id's context, port, default PD and addresses.
  void attach_device();
  // Arranges for `qp` to be cleared when that QP is destroyed. Programs also destroy an id's QP with
  // ibv_destroy_qp, and some set `qp` themselves.
  void track_qp();
  // Sets `driven_qp` from `qp`, as a connection starts.
  void choose_driven_qp();
  // Takes `driven_qp` through the states up to `last`. `accepted` has the parameters of rdma_accept, or is
  // null. Returns 0 or a negative errno.
  int bring_up_driven_qp(ibv_qp_state last, const rdma_conn_param* accepted = nullptr);
  // Makes the state transitions of `driven_qp` that the endpoint makes for its own QP before such an event.
  // It may rewrite the event. Returns false if the event must be dropped.
  bool drive_qp(rdmapmd_cm_event& next);
  // Builds the id's one path record from its addresses and the port's attributes.
  void fill_path_record();
  void set_channel(EventChannel& next);
  void queue_event(EventSlot slot);
  void queue_event(rdma_cm_event_type type, int status = 0);
  // Moves the id and its queued events to a channel, and drops the event of the `cancelled` join. The new ids
  // of a listener's queued requests move too.
  void migrate_to(EventChannel& next, const Membership* cancelled = nullptr);
  // Adds `change` to a listener's `queued_requests`, and tells the endpoint how much of the backlog is left.
  int update_backlog(int change);
  // Destroys the native endpoint, and the new ids of queued requests, which the application will now never
  // see.
  void destroy_endpoint();

  // On a synchronous id, waits for the next event and stores it in `event`, like librdmacm's ucma_complete.
  // Returns 0, or -1 with errno set.
  int complete(bool skip_route_event = false);
  void ack_last_event();
};

// Moves a QP of any group to the error state. The caller holds the group lock.
void move_to_error(ibv_qp* qp);
// Turns a native CM event into an event on its id's channel. It runs under the group lock.
void on_native_event(rdmapmd_cm_event& event);
// Attaches the id's QP to the multicast group when the join's event is read. Returns false if the id has left
// the group meanwhile.
bool process_join(Event& event);
// Arranges for the process's connections to be disconnected when it exits. Call it before a connection is
// made. Returns 0 or a negative errno.
int disconnect_at_exit(CmDevice& cm_device);
// Call this when a connected id is destroyed. If the process exits soon afterwards, it waits so that the DREQ
// can be retransmitted.
void note_unanswered_dreq();

// The registry of this process's channels and ids, by which stale handles are recognised. A thread that waits
// on a channel holds a reference to it, as it would to the kernel's file.
void register_channel(const std::shared_ptr<EventChannel>& channel);
std::shared_ptr<EventChannel> find_channel(const rdma_event_channel* handle);
void unregister_channel(const rdma_event_channel* handle);
void register_id(Id& id);
bool is_registered(const rdma_cm_id* id);
void unregister_id(const Id& id);
void for_each_id(const std::function<void(Id&)>& visit);

// Converts 0 or an errno to librdmacm's convention: 0, or -1 with errno set.
inline int to_cm_result(int error) {
  if (error == 0) return 0;
  errno = error;
  return -1;
}

// Runs `work` under the group lock. `work` returns 0 or a negative errno, as native calls do. This returns 0,
// or -1 with errno set.
template <class Work>
int with_group_lock(const CmDevice& cm_device, Work work) {
  if (!cm_device.adapter().usable()) return to_cm_result(EIO);
  try {
    const Group::Call call(cm_device.adapter().lead());
    return to_cm_result(-work());
  } catch (const std::bad_alloc&) {
    return to_cm_result(ENOMEM);
  }
}

// with_group_lock() for a call on an id. It fails with EINVAL if the id or its endpoint has been destroyed.
template <class Work>
int control(rdma_cm_id* handle, Work work) {
  if (!is_registered(handle)) return to_cm_result(EINVAL);
  Id& id = Id::of(handle);
  return with_group_lock(*id.cm_device, [&] { return id.native != nullptr ? work(id) : -EINVAL; });
}

// control() for a call whose result is an event, which a synchronous id then waits for.
template <class Work>
int control_and_complete(rdma_cm_id* handle, Work work) {
  return control(handle, work) == 0 ? Id::of(handle).complete() : -1;
}

}  // namespace rdmapmd::rdmacm
