// The lives of ids, and what a process has of librdmacm.
#include "rdmacm/id.h"

#include <poll.h>
#include <rte_errno.h>

#include <unordered_map>
#include <unordered_set>

#include "support/rollback.h"
#include "verbs/control.h"

using namespace rdmapmd::rdmacm;

namespace {

struct Process {
  std::mutex home_mutex;
  Home* home = nullptr;
  std::mutex ids_mutex;
  std::unordered_set<rdma_cm_id*> ids;
  std::mutex channels_mutex;
  std::unordered_map<const rdma_event_channel*, std::shared_ptr<Channel>> channels;
};

// Never destroyed, since threads may use it while the process exits. A forked child starts anew.
Process* process = [] {
  pthread_atfork(nullptr, nullptr, [] { process = new Process; });
  return new Process;
}();

Home* open_home() {
  ibv_device** list = ibv_get_device_list(nullptr);
  ibv_context* context = list != nullptr ? ibv_open_device(*list) : nullptr;
  ibv_free_device_list(list);
  if (context == nullptr) return nullptr;
  ibv_pd* pd = ibv_alloc_pd(context);
  Home* home = pd != nullptr ? new (std::nothrow)
                                   Home{rdmapmd::verbs::context_of(context).adapter, context, pd}
                             : nullptr;
  if (home == nullptr) {
    ibv_close_device(context);
    errno = ENOMEM;
    return nullptr;
  }
  ibv_gid gid{};
  ibv_query_gid(context, 1, 0, &gid);
  home->is_loopback = IN6_IS_ADDR_V4MAPPED(&gid) && gid.raw[12] == IN_LOOPBACKNET;
  const Adapter::Call call(home->adapter());
  home->adapter().on_cm_event = on_native_event;
  return home;
}

}  // namespace

// The program may have closed the context, or all of its descriptors.
Home* Home::get() {
  const NoCancellation whole;
  const std::scoped_lock lock(process->home_mutex);
  Home*& home = process->home;
  if (home != nullptr && home->adapter().usable() && verbs::owner_of(home->pd) == home->context) return home;
  Home* fresh = open_home();
  if (fresh != nullptr) fresh->replaced = std::exchange(home, fresh);
  return fresh;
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
  return process->ids.contains(const_cast<rdma_cm_id*>(id));
}

void rdmapmd::rdmacm::forget(const Id& id) {
  const std::scoped_lock lock(process->ids_mutex);
  process->ids.erase(const_cast<Id*>(&id));
}

void rdmapmd::rdmacm::for_each_id(const std::function<void(Id&)>& visit) {
  const std::scoped_lock lock(process->ids_mutex);
  for (rdma_cm_id* id : process->ids) visit(Id::of(id));
}

void Id::watch_qp() {
  qp_field.reset();
  if (qp != nullptr) qp_field.emplace(qp, verbs::Qp::of(qp).cm_id_fields);
}

void Id::retire() {
  if (native == nullptr) return;
  while (const EventSlot unseen = own_channel().events.withdraw(receipts)) {
    if (unseen->event->listen_id != this) continue;
    const std::unique_ptr<Id> request(&of(unseen->event->id));
    rdmapmd_cm_destroy(request->native);
    forget(*request);
  }
  rdmapmd_cm_destroy(std::exchange(native, nullptr));
  unlink();
}

RDMAPMD_EXPORT ibv_context** rdma_get_devices(int* num_devices) {
  const Home* home = Home::get();
  auto** list = home != nullptr ? static_cast<ibv_context**>(calloc(2, sizeof(void*))) : nullptr;
  if (list != nullptr) *list = home->context;
  if (num_devices != nullptr) *num_devices = list != nullptr ? 1 : 0;
  return list;
}

RDMAPMD_EXPORT void rdma_free_devices(ibv_context** list) { free(static_cast<void*>(list)); }

RDMAPMD_EXPORT int rdma_create_id(rdma_event_channel* given, rdma_cm_id** made, void* context,
                                  rdma_port_space space) {
  if (made == nullptr || (given != nullptr && !find_channel(given))) return result_of(EINVAL);
  auto* channel = static_cast<Channel*>(given != nullptr ? given : rdma_create_event_channel());
  if (channel == nullptr) return -1;
  const int result = with_group(*channel->home, [&] {
    auto id = std::make_unique<Id>();
    id->home = channel->home;
    id->synchronous = given == nullptr;
    id->context = context;
    id->ps = space;
    id->qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
    id->set_channel(*channel);
    const rdmapmd_cm_init init{.size = sizeof init, .context = id.get(), .port_space = space};
    id->native = rdmapmd_cm_create(id->home->adapter().group, &init);
    if (id->native == nullptr) return -rte_errno;
    rdmapmd::Rollback endpoint([&id] { rdmapmd_cm_destroy(id->native); });
    enrol(*id);
    endpoint.cancel();
    *made = id.release();
    return 0;
  });
  if (result != 0 && given == nullptr) rdma_destroy_event_channel(channel);
  return result;
}

RDMAPMD_EXPORT int rdma_destroy_id(rdma_cm_id* handle) {
  if (!is_known(handle)) return result_of(EINVAL);
  const rdmapmd::NoCancellation whole;
  Id& id = Id::of(handle);
  const auto end = [&id] {
    id.retire();
    id.qp_field.reset();
    forget(id);
    return 0;
  };
  if (with_group(*id.home, end) != 0) return -1;
  id.ack_kept_event();
  id.receipts.wait_until_paid();
  if (id.synchronous) rdma_destroy_event_channel(id.channel);
  delete &id;
  return 0;
}

// There are no rsockets, so every descriptor is the kernel's.
RDMAPMD_EXPORT int rpoll(pollfd* descriptors, nfds_t count, int timeout) {
  return poll(descriptors, count, timeout);
}
