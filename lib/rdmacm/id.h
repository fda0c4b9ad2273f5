// librdmacm's objects, on the native API's endpoints.
#pragma once

#include <rdma/rdma_cma.h>

#include <span>

#include "support/list.h"
#include "verbs/objects.h"

namespace rdmapmd::rdmacm {

using verbs::Adapter;

// The process's context and default PD. As in librdmacm, they stay open.
struct Home {
  std::shared_ptr<Adapter> shared_adapter;  // since programs close the context, though it is not theirs
  ibv_context* context;
  ibv_pd* pd;
  ibv_xrcd* xrcd = nullptr;  // made when it is first needed
  bool is_loopback = false;  // the device reaches only this host, as shared memory does
  Home* replaced = nullptr;  // which stays, for the ids that have it

  // Null, with errno set, if the device cannot be opened.
  static Home* get();
  [[nodiscard]] Adapter& adapter() const { return *shared_adapter; }
};

// One call of rdma_join_multicast.
struct Membership {
  ibv_gid gid;
  bool receives;
  verbs::Receipts receipts;
};

struct Event : rdma_cm_event {
  std::array<uint8_t, sizeof(rdmapmd_cm_event::private_data)> data;
  verbs::Receipts* receipts;  // of the id that waits for its acknowledgement
  std::shared_ptr<Membership> membership;
};

using Events = verbs::Mailbox<std::unique_ptr<Event>>;
// An event with the memory that queues it.
using EventSlot = std::unique_ptr<Events::Slot>;
EventSlot make_event(const rdma_cm_event& details = {});

struct Id;

struct Channel : rdma_event_channel {
  Home* home;
  Events events;
  List<Id> ids;  // needs the group
};

struct Id : rdma_cm_id, ListNode<Id> {
  enum class Stage : uint8_t {
    idle,       // or listening
    requested,  // made by a request that is not accepted
    active,     // from rdma_connect or rdma_accept until the event that ends the connection
    ended
  };

  Home* home = nullptr;
  rdmapmd_cm* native = nullptr;  // null once the id is retired
  verbs::Receipts receipts;
  std::optional<ListItem<ibv_qp*>> qp_field;  // needs the group
  Stage stage = Stage::idle;
  bool synchronous = false;  // it has a channel of its own, on which its calls wait
  ibv_sa_path_rec path{};
  uint8_t traffic_class = 0;
  std::optional<uint8_t> ack_timeout;
  rdma_conn_param requested{};
  std::vector<uint8_t> connect_data;  // an rdma_addrinfo's, which goes before the caller's private data
  std::optional<ibv_qp_init_attr> qp_for_requests;
  int backlog = 0, unseen_requests = 0;
  // Delivery cannot report a lack of memory. Any id may get DEVICE_REMOVAL, and a connection four events
  // more.
  std::array<EventSlot, 5> spare_events{make_event()};
  uint8_t spares_used = 0;
  std::mutex memberships_mutex;  // taken before the group
  std::vector<std::shared_ptr<Membership>> memberships;

  static Id& of(rdma_cm_id* id) { return *static_cast<Id*>(id); }
  [[nodiscard]] Channel& own_channel() const { return *static_cast<Channel*>(channel); }

  // These need the group.
  void take_device();
  // Programs destroy an id's QP with ibv_destroy_qp too, and some set `qp` themselves.
  void watch_qp();
  void take_route();
  void set_channel(Channel& next);
  void raise(EventSlot slot);
  void raise(rdma_cm_event_type type, int status = 0);
  // With its waiting events, but for that of a cancelled join. A listener's unseen requests move too.
  void move_to(Channel& next, const Membership* cancelled = nullptr);
  // Of a listener. Tells the endpoint how much room the backlog has left.
  int count_unseen_requests(int change);
  // Ends the endpoint, and frees the requests that the application will now never see.
  void retire();

  // A synchronous id waits for its next event, and keeps it. Returns 0 or -1.
  int complete(bool past_routing = false);
  void ack_kept_event();
};

void on_native_event(const rdmapmd_cm_event& event);
// Attaches the id's QP. False if the id has left the group meanwhile.
bool finish_join(Event& event);
// Call it before a connection is made, so that the peer hears of this process's exit. 0 or -errno.
int disconnect_at_exit(Home& home);

// The objects of this process. A thread that waits on a channel keeps it, as it would keep the kernel's file.
void enrol(const std::shared_ptr<Channel>& channel);
std::shared_ptr<Channel> find_channel(const rdma_event_channel* handle);
void forget(const rdma_event_channel* handle);
void enrol(Id& id);
bool is_known(const rdma_cm_id* id);
void forget(const Id& id);
void for_each_id(const std::function<void(Id&)>& visit);

inline int result_of(int error) {
  if (error == 0) return 0;
  errno = error;
  return -1;
}

// Runs `work` with the group. It returns 0 or a negative errno, as native calls do, and this returns 0 or -1.
template <class Work>
int with_group(const Home& home, Work work) {
  if (!home.adapter().usable()) return result_of(EIO);
  try {
    const Adapter::Call call(home.adapter());
    return result_of(-work());
  } catch (const std::bad_alloc&) {
    return result_of(ENOMEM);
  }
}

// The same for an id that is neither destroyed nor retired.
template <class Work>
int control(rdma_cm_id* handle, Work work) {
  if (!is_known(handle)) return result_of(EINVAL);
  Id& id = Id::of(handle);
  return with_group(*id.home, [&] { return id.native != nullptr ? work(id) : -EINVAL; });
}

// The same for a call whose result is an event.
template <class Work>
int request(rdma_cm_id* handle, Work work) {
  return control(handle, work) == 0 ? Id::of(handle).complete() : -1;
}

}  // namespace rdmapmd::rdmacm
