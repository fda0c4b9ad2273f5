// Ids: their lives, addresses and options.
#include "rdmacm/id.h"

#include <poll.h>
#include <rte_errno.h>

#include <unordered_map>
#include <unordered_set>

using namespace rdmapmd::rdmacm;

namespace {

struct Process {
  std::mutex home_mutex;
  Home home{};
  std::mutex ids_mutex;
  std::unordered_set<const rdma_cm_id*> ids;
  std::mutex channels_mutex;
  std::unordered_map<const rdma_event_channel*, std::shared_ptr<Channel>> channels;
};

// Never destroyed, since threads may use it while the process exits. A forked child starts anew.
Process* process = [] {
  pthread_atfork(nullptr, nullptr, [] { process = new Process; });
  return new Process;
}();

bool is_wildcard(const sockaddr& address) {
  if (address.sa_family == AF_INET)
    return reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr == INADDR_ANY;
  return IN6_IS_ADDR_UNSPECIFIED(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
}

int bind_to(Id& id, const sockaddr* address) {
  if (const int status = rdmapmd_cm_bind(id.native, address); status != 0) return status;
  if (!is_wildcard(*address)) id.take_device();
  return rdmapmd_cm_query(id.native, &id.route.addr);
}

// Returns the ids of the requests that the application will now never see.
std::vector<rdma_cm_id*> retire(Id& id) {
  rdmapmd_cm_destroy(id.native);
  std::vector<rdma_cm_id*> unseen;
  for (const auto& event : id.own_channel().events.withdraw(
           [&id](const auto& each, auto) { return each->id == &id || each->listen_id == &id; }))
    if (event->listen_id == &id) unseen.push_back(event->id);
  const std::scoped_lock lock(process->ids_mutex);
  process->ids.erase(&id);
  return unseen;
}

}  // namespace

Home* Home::get() {
  const std::scoped_lock lock(process->home_mutex);
  Home& home = process->home;
  if (home.context == nullptr) {
    ibv_device** list = ibv_get_device_list(nullptr);
    home.context = list != nullptr ? ibv_open_device(*list) : nullptr;
    ibv_free_device_list(list);
    if (home.context == nullptr) return nullptr;
    const Adapter::Call call(verbs::adapter_of(home.context));
    verbs::adapter_of(home.context).on_cm_event = on_native_event;
  }
  if (home.pd == nullptr) home.pd = ibv_alloc_pd(home.context);
  return home.pd != nullptr ? &home : nullptr;
}

void rdmapmd::rdmacm::enrol(const std::shared_ptr<Channel>& channel) {
  const std::scoped_lock lock(process->channels_mutex);
  process->channels[channel.get()] = channel;
}

std::shared_ptr<Channel> rdmapmd::rdmacm::find_channel(const rdma_event_channel* handle) {
  const std::scoped_lock lock(process->channels_mutex);
  const auto found = process->channels.find(handle);
  return found == process->channels.end() ? nullptr : found->second;
}

void rdmapmd::rdmacm::forget(const rdma_event_channel* handle) {
  const std::scoped_lock lock(process->channels_mutex);
  process->channels.erase(handle);
}

void rdmapmd::rdmacm::enrol(Id& id) {
  const std::scoped_lock lock(process->ids_mutex);
  process->ids.insert(&id);
}

bool rdmapmd::rdmacm::is_known(const rdma_cm_id* id) {
  const std::scoped_lock lock(process->ids_mutex);
  return process->ids.contains(id);
}

void Id::take_device() {
  verbs = home->context;
  port_num = 1;
  if (pd == nullptr) pd = home->pd;
  rdmapmd_cm_query(native, &route.addr);
  ibv_port_attr port{};
  rdmapmd_query_port(verbs::adapter_of(verbs).device, port_num, &port);
  path = {.dgid = route.addr.addr.ibaddr.dgid,
          .sgid = route.addr.addr.ibaddr.sgid,
          .hop_limit = 64,
          .reversible = 1,
          .numb_path = 1,
          .pkey = route.addr.addr.ibaddr.pkey,
          .mtu = static_cast<uint8_t>(port.active_mtu)};
}

RDMAPMD_EXPORT ibv_context** rdma_get_devices(int* num_devices) {
  const Home* home = Home::get();
  auto** list = home != nullptr ? static_cast<ibv_context**>(calloc(2, sizeof(void*))) : nullptr;
  if (list != nullptr) *list = home->context;
  if (num_devices != nullptr) *num_devices = list != nullptr ? 1 : 0;
  return list;
}

RDMAPMD_EXPORT void rdma_free_devices(ibv_context** list) { free(static_cast<void*>(list)); }

RDMAPMD_EXPORT int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** made, void* context,
                                  rdma_port_space space) {
  auto id = std::make_unique<Id>();
  id->home = Home::get();
  id->synchronous = channel == nullptr;
  id->channel = id->synchronous && id->home != nullptr ? rdma_create_event_channel() : channel;
  if (id->home == nullptr || id->channel == nullptr) return -1;
  id->context = context;
  id->ps = space;
  id->qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;

  Adapter& adapter = rdmapmd::verbs::adapter_of(id->home->context);
  const Adapter::Call call(adapter);
  const rdmapmd_cm_init init{.size = sizeof init, .context = id.get(), .port_space = space};
  id->native = rdmapmd_cm_create(adapter.group, &init);
  if (id->native == nullptr) {
    if (id->synchronous) rdma_destroy_event_channel(id->channel);
    return result_of(rte_errno);
  }
  enrol(*id);
  *made = id.release();
  return 0;
}

RDMAPMD_EXPORT int rdma_destroy_id(rdma_cm_id* handle) {
  std::vector<rdma_cm_id*> unseen;
  const int status = control(handle, [&unseen](Id& id) {
    unseen = retire(id);
    return 0;
  });
  if (status != 0) return status;
  const std::unique_ptr<Id> id(&Id::of(handle));
  std::ranges::for_each(unseen, rdma_destroy_id);
  if (id->event != nullptr) rdma_ack_cm_event(id->event);
  id->receipts.wait_until_paid();
  if (id->synchronous) rdma_destroy_event_channel(id->channel);
  return 0;
}

RDMAPMD_EXPORT int rdma_bind_addr(rdma_cm_id* handle, sockaddr* address) {
  return control(handle, [=](Id& id) { return bind_to(id, address); });
}

// No traffic is needed, so the event is there at once.
RDMAPMD_EXPORT int rdma_resolve_addr(rdma_cm_id* handle, sockaddr* source, sockaddr* destination,
                                     int /*timeout*/) {
  return request(handle, [=](Id& id) {
    const bool binds = source != nullptr && source->sa_family != AF_UNSPEC && rdma_get_src_port(&id) == 0;
    if (const int status = binds ? bind_to(id, source) : 0; status != 0) return status;
    const int status = rdmapmd_cm_resolve(id.native, destination);
    if (status != 0 && status != -ENETUNREACH) return status;
    if (status == 0) id.take_device();
    id.raise(
        {.event = status == 0 ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR, .status = status});
    return 0;
  });
}

static int take_route(Id& id) {
  id.route.path_rec = &id.path;
  id.route.num_paths = 1;
  id.raise({.event = RDMA_CM_EVENT_ROUTE_RESOLVED});
  return 0;
}

RDMAPMD_EXPORT int rdma_resolve_route(rdma_cm_id* handle, int /*timeout*/) {
  return request(handle, [](Id& id) {
    return id.route.addr.dst_addr.sa_family == AF_UNSPEC || id.route.num_paths != 0 ? -EINVAL
                                                                                    : take_route(id);
  });
}

// In place of rdma_resolve_route. The first record counts.
static int set_path(Id& id, const ibv_path_data* records, size_t size) {
  if (size == 0 || size % sizeof *records != 0) return -EINVAL;
  if (const int status = rdmapmd_cm_set_path(id.native, &records->path); status != 0) return status;
  id.take_device();
  id.path.dlid = records->path.dlid;
  return take_route(id);
}

// The port lies in the same place in both families.
RDMAPMD_EXPORT __be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
RDMAPMD_EXPORT __be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

// A port is free again at once, so REUSEADDR has nothing to do.
RDMAPMD_EXPORT int rdma_set_option(rdma_cm_id* handle, int level, int name, void* value, size_t size) {
  if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
    return request(handle, [=](Id& id) { return set_path(id, static_cast<ibv_path_data*>(value), size); });
  return control(handle, [=](Id& id) {
    if (level != RDMA_OPTION_ID) return -EOPNOTSUPP;
    if (name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY)
      return size == sizeof(int) ? 0 : -EINVAL;
    if (name != RDMA_OPTION_ID_TOS && name != RDMA_OPTION_ID_ACK_TIMEOUT) return -EOPNOTSUPP;
    if (size != sizeof(uint8_t)) return -EINVAL;
    (name == RDMA_OPTION_ID_TOS ? id.traffic_class : id.ack_timeout) = *static_cast<uint8_t*>(value);
    return 0;
  });
}

// There are no rsockets, so every descriptor is the kernel's.
RDMAPMD_EXPORT int rpoll(pollfd* descriptors, nfds_t count, int timeout) {
  return poll(descriptors, count, timeout);
}
