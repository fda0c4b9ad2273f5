// librdmacm's objects, on the native API's endpoints.
#pragma once

#include <rdma/rdma_cma.h>

#include <span>

#include "verbs/objects.h"

namespace rdmapmd::rdmacm {

using verbs::Adapter;

struct Event : rdma_cm_event {
  std::array<uint8_t, sizeof(rdmapmd_cm_event::private_data)> data;
};

struct Channel : rdma_event_channel {
  verbs::Mailbox<std::unique_ptr<Event>> events;
};

// The process's context and default PD. As in librdmacm, they stay open.
struct Home {
  ibv_context* context;
  ibv_pd* pd;
  ibv_xrcd* xrcd = nullptr;  // made when it is first needed

  // Null, with errno set, if the device cannot be opened.
  static Home* get();
};

struct Id : rdma_cm_id {
  Home* home = nullptr;
  rdmapmd_cm* native = nullptr;
  verbs::Receipts receipts;
  bool synchronous = false;  // it has a channel of its own, on which its calls wait
  ibv_sa_path_rec path{};
  uint8_t traffic_class = 0;
  uint8_t ack_timeout = 0;
  rdma_conn_param requested{};
  std::optional<ibv_qp_init_attr> qp_for_requests;
  std::vector<ibv_gid> multicast_groups;

  static Id& of(rdma_cm_id* id) { return *static_cast<Id*>(id); }
  [[nodiscard]] Channel& own_channel() const { return *static_cast<Channel*>(channel); }

  // These two need the group.
  void take_device();
  void raise(const rdma_cm_event& details, std::span<const uint8_t> private_data = {});
  // A synchronous id waits for its next event, and keeps it. Returns 0 or -1.
  int complete();
};

void on_native_event(const rdmapmd_cm_event& event);
// Among those whose traffic the id receives.
std::vector<ibv_gid>::iterator find_group(Id& id, const ibv_gid& gid);
// A thread that waits on a channel keeps it, as it would keep the kernel's file.
void enrol(const std::shared_ptr<Channel>& channel);
std::shared_ptr<Channel> find_channel(const rdma_event_channel* handle);
void forget(const rdma_event_channel* handle);

void enrol(Id& id);
bool is_known(const rdma_cm_id* id);

inline int result_of(int error) {
  if (error == 0) return 0;
  errno = error;
  return -1;
}

// Runs `work` with the group. It returns 0 or a negative errno, as native calls do, and this returns 0 or -1.
template <class Work>
int control(rdma_cm_id* handle, Work work) {
  if (!is_known(handle)) return result_of(EINVAL);
  Id& id = Id::of(handle);
  Adapter& adapter = verbs::adapter_of(id.home->context);
  if (adapter.inherited()) return result_of(EIO);
  try {
    const Adapter::Call call(adapter);
    return result_of(-work(id));
  } catch (const std::bad_alloc&) {
    return result_of(ENOMEM);
  }
}

// The same for a call whose result is an event.
template <class Work>
int request(rdma_cm_id* handle, Work work) {
  return control(handle, work) == 0 ? Id::of(handle).complete() : -1;
}

}  // namespace rdmapmd::rdmacm
