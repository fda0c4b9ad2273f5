// Creating and destroying ids, and librdmacm's per-process state.
#include "rdmacm/id.h"

#include <poll.h>

#include <unordered_map>
#include <unordered_set>

#include "support/rollback.h"
#include "verbs/control.h"

using namespace rdmapmd::rdmacm;

namespace {

struct Process {
  rdmapmd::verbs::Mutex device_mutex;
  CmDevice* cm_device = nullptr;
  rdmapmd::verbs::Mutex ids_mutex;
  std::unordered_set<rdma_cm_id*> ids;
  rdmapmd::verbs::Mutex channels_mutex;
  std::unordered_map<const rdma_event_channel*, std::shared_ptr<EventChannel>> channels;
};

// This is never destroyed, since threads may use it while the process exits. A forked child gets an empty
// one.
Process* process = [] {
  pthread_atfork(nullptr, nullptr, [] { process = new Process; });
  return new Process;
}();

CmDevice* open_cm_device() {
  ibv_device** list = ibv_get_device_list(nullptr);
  ibv_context* context = list != nullptr ? ibv_open_device(*list) : nullptr;
  ibv_free_device_list(list);
  if (context == nullptr) return nullptr;
  ibv_pd* pd = ibv_alloc_pd(context);
  CmDevice* cm_device = pd != nullptr ? new (std::nothrow)
                                            CmDevice{rdmapmd::verbs::context_of(context).adapter, context, pd}
                                      : nullptr;
  if (cm_device == nullptr) {
    ibv_close_device(context);
    errno = ENOMEM;
    return nullptr;
  }
  ibv_gid gid{};
  ibv_query_gid(context, 1, 0, &gid);
  cm_device->is_loopback = IN6_IS_ADDR_V4MAPPED(&gid) && gid.raw[12] == IN_LOOPBACKNET;
  const Group::Call call(cm_device->adapter().lead());
  cm_device->adapter().on_cm_event = on_native_event;
  return cm_device;
}

}  // namespace

// The device is opened again if the program has closed its context, or all file descriptors.
CmDevice* CmDevice::get() {
  const NoCancellation no_cancel;
  const std::scoped_lock lock(process->device_mutex);
  CmDevice*& cm_device = process->cm_device;
  if (cm_device != nullptr && cm_device->adapter().usable() &&
      verbs::owner_of(cm_device->pd) == cm_device->context)
    return cm_device;
  CmDevice* fresh = open_cm_device();
  if (fresh != nullptr) fresh->replaced = std::exchange(cm_device, fresh);
  return fresh;
}

void rdmapmd::rdmacm::register_channel(const std::shared_ptr<EventChannel>& channel) {
  const std::scoped_lock lock(process->channels_mutex);
  process->channels[channel.get()] = channel;
}

std::shared_ptr<EventChannel> rdmapmd::rdmacm::find_channel(const rdma_event_channel* handle) {
  const std::scoped_lock lock(process->channels_mutex);
  const auto found = process->channels.find(handle);
  return found == process->channels.end() ? nullptr : found->second;
}

void rdmapmd::rdmacm::unregister_channel(const rdma_event_channel* handle) {
  const std::scoped_lock lock(process->channels_mutex);
  process->channels.erase(handle);
}

void rdmapmd::rdmacm::register_id(Id& id) {
  const std::scoped_lock lock(process->ids_mutex);
  process->ids.insert(&id);
}

bool rdmapmd::rdmacm::is_registered(const rdma_cm_id* id) {
  const std::scoped_lock lock(process->ids_mutex);
  return process->ids.contains(const_cast<rdma_cm_id*>(id));
}

void rdmapmd::rdmacm::unregister_id(const Id& id) {
  const std::scoped_lock lock(process->ids_mutex);
  process->ids.erase(const_cast<Id*>(&id));
}

void rdmapmd::rdmacm::for_each_id(const std::function<void(Id&)>& visit) {
  const std::scoped_lock lock(process->ids_mutex);
  for (rdma_cm_id* id : process->ids) visit(Id::of(id));
}

void Id::destroy_endpoint() {
  if (native == nullptr) return;
  while (const EventSlot queued = event_channel().events.remove_oldest_of(unacked)) {
    if (queued->event->listen_id != this) continue;
    const std::unique_ptr<Id> request(&of(queued->event->id));
    api.cm_destroy(request->native);
    unregister_id(*request);
  }
  if (state == State::active) note_unanswered_dreq();
  api.cm_destroy(std::exchange(native, nullptr));
  unlink();
}

RDMAPMD_EXPORT ibv_context** rdma_get_devices(int* num_devices) {
  const CmDevice* cm_device = CmDevice::get();
  auto** list = cm_device != nullptr ? static_cast<ibv_context**>(calloc(2, sizeof(void*))) : nullptr;
  if (list != nullptr) *list = cm_device->context;
  if (num_devices != nullptr) *num_devices = list != nullptr ? 1 : 0;
  return list;
}

RDMAPMD_EXPORT void rdma_free_devices(ibv_context** list) { free(static_cast<void*>(list)); }

RDMAPMD_EXPORT int rdma_create_id(rdma_event_channel* user_channel, rdma_cm_id** created, void* context,
                                  rdma_port_space space) {
  if (created == nullptr || (user_channel != nullptr && !find_channel(user_channel)))
    return to_cm_result(EINVAL);
  auto* channel =
      static_cast<EventChannel*>(user_channel != nullptr ? user_channel : rdma_create_event_channel());
  if (channel == nullptr) return -1;
  const int result = with_group_lock(*channel->cm_device, [&] {
    auto id = std::make_unique<Id>();
    id->cm_device = channel->cm_device;
    id->synchronous = user_channel == nullptr;
    id->context = context;
    id->ps = space;
    id->qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
    id->set_channel(*channel);
    const rdmapmd_cm_init init{.size = sizeof init, .context = id.get(), .port_space = space};
    id->native = api.cm_create(id->cm_device->adapter().lead().native, &init);
    if (id->native == nullptr) return -api.error_code();
    rdmapmd::Rollback endpoint([&id] { api.cm_destroy(id->native); });
    register_id(*id);
    endpoint.cancel();
    *created = id.release();
    return 0;
  });
  if (result != 0 && user_channel == nullptr) rdma_destroy_event_channel(channel);
  return result;
}

RDMAPMD_EXPORT int rdma_destroy_id(rdma_cm_id* handle) {
  if (!is_registered(handle)) return to_cm_result(EINVAL);
  const rdmapmd::NoCancellation no_cancel;
  Id& id = Id::of(handle);
  const auto end = [&id] {
    id.destroy_endpoint();
    id.qp_field.reset();
    id.driven_qp_field.reset();
    unregister_id(id);
    return 0;
  };
  if (with_group_lock(*id.cm_device, end) != 0) return -1;
  id.ack_last_event();
  id.unacked.wait_until_acked();
  if (id.synchronous) rdma_destroy_event_channel(id.channel);
  delete &id;
  return 0;
}

// There are no rsockets, so every descriptor is the kernel's.
RDMAPMD_EXPORT int rpoll(pollfd* descriptors, nfds_t count, int timeout) {
  return poll(descriptors, count, timeout);
}
