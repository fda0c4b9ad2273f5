// Event channels, and the waiting of synchronous ids.
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

// A request is its listener's until it is acknowledged.
rdmapmd::verbs::Receipts& receipts_of(const rdma_cm_event& event) {
  return Id::of(event.listen_id != nullptr ? event.listen_id : event.id).receipts;
}

Id& adopt_request(Id& listener, const rdmapmd_cm_event& event) {
  Id& id = *new Id();
  id.home = listener.home;
  id.native = event.cm;
  id.channel = listener.channel;
  id.context = listener.context;
  id.ps = listener.ps;
  id.qp_type = event.qp_type;
  id.requested = event.conn;
  id.ack_timeout = listener.ack_timeout;
  id.take_device();
  id.route.path_rec = &id.path;
  id.route.num_paths = 1;
  rdmapmd_cm_set_context(event.cm, &id);
  enrol(id);
  return id;
}

}  // namespace

void rdmapmd::rdmacm::on_native_event(const rdmapmd_cm_event& event) {
  const bool is_request = event.type == RDMA_CM_EVENT_CONNECT_REQUEST;
  Id& named = *static_cast<Id*>(event.context);
  Id& id = is_request ? adopt_request(named, event) : named;
  rdma_cm_event details{
      .listen_id = is_request ? &named : nullptr, .event = event.type, .status = event.status};
  if (event.qp_type == IBV_QPT_UD)
    details.param.ud = {.ah_attr = event.ah_attr, .qp_num = event.conn.qp_num, .qkey = event.qkey};
  else
    details.param.conn = event.conn;
  if (event.type == RDMA_CM_EVENT_ESTABLISHED && id.qp != nullptr) id.qp->state = IBV_QPS_RTS;
  id.raise(details, {event.private_data, event.conn.private_data_len});
}

void Id::raise(const rdma_cm_event& details, std::span<const uint8_t> private_data) {
  auto made = std::make_unique<Event>(Event{details});
  made->id = this;
  if (!private_data.empty()) {
    std::ranges::copy(private_data, made->data.begin());
    made->param.conn.private_data = made->data.data();
    made->param.conn.private_data_len = static_cast<uint8_t>(private_data.size());
  }
  verbs::Receipts& owed = receipts_of(*made);
  own_channel().events.put(std::move(made), &owed);
}

int Id::complete() {
  if (!synchronous) return 0;
  if (event != nullptr) rdma_ack_cm_event(std::exchange(event, nullptr));
  if (rdma_get_cm_event(channel, &event) != 0) return -1;
  return result_of(event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(event->status));
}

// It takes no lock that comes before the adapter's, as Home::get() does.
static Channel* make_channel() {
  const auto channel = std::make_shared<Channel>();
  channel->fd = channel->events.fd();
  if (channel->fd < 0) return nullptr;
  enrol(channel);
  return channel.get();
}

RDMAPMD_EXPORT rdma_event_channel* rdma_create_event_channel() {
  return Home::get() != nullptr ? make_channel() : nullptr;
}

RDMAPMD_EXPORT void rdma_destroy_event_channel(rdma_event_channel* channel) { forget(channel); }

// A QP joins its multicast group only now, since it may have been made after the call to join.
RDMAPMD_EXPORT int rdma_get_cm_event(rdma_event_channel* handle, rdma_cm_event** out) {
  if (handle == nullptr || out == nullptr) return result_of(EINVAL);
  const std::shared_ptr<Channel> channel = find_channel(handle);
  if (!channel) {
    // A thread that loops on this call may come back to it while the program ends, as rping's does. A quick
    // refusal would make it exit with an error first.
    sleep(1);  // NOLINT(clang-analyzer-unix.BlockInCriticalSection): no lock is held
    return result_of(EINVAL);
  }
  auto taken = channel->events.take();
  if (!taken) return -1;
  rdma_cm_event& event = *(*out = taken->release());
  const ibv_gid& group = event.param.ud.ah_attr.grh.dgid;
  if (event.event == RDMA_CM_EVENT_MULTICAST_JOIN && event.id->qp != nullptr &&
      find_group(Id::of(event.id), group) != Id::of(event.id).multicast_groups.end()) {
    event.status = -ibv_attach_mcast(event.id->qp, &group, 0);
    if (event.status != 0) event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
  }
  return 0;
}

RDMAPMD_EXPORT int rdma_ack_cm_event(rdma_cm_event* event) {
  if (event == nullptr) return result_of(EINVAL);
  receipts_of(*event).pay(1);
  delete static_cast<Event*>(event);
  return 0;
}

// The requests that wait at a listener move with it.
RDMAPMD_EXPORT int rdma_migrate_id(rdma_cm_id* handle, rdma_event_channel* wanted) {
  return control(handle, [wanted](Id& id) {
    if (wanted == nullptr && id.synchronous) return -EINVAL;
    auto* next = static_cast<Channel*>(wanted != nullptr ? wanted : make_channel());
    if (next == nullptr) return -errno;
    Channel& old = id.own_channel();
    id.channel = next;
    const auto moves = [&](const auto& event, auto) {
      if (event->listen_id == &id) event->id->channel = next;
      return event->id == &id || (event->id->channel == next && next != &old);
    };
    for (auto& event : old.events.withdraw(moves)) {
      auto& owed = receipts_of(*event);
      next->events.put(std::move(event), &owed);
    }
    if (std::exchange(id.synchronous, wanted == nullptr)) {
      if (id.event != nullptr) rdma_ack_cm_event(std::exchange(id.event, nullptr));
      rdma_destroy_event_channel(&old);
    }
    return 0;
  });
}

RDMAPMD_EXPORT const char* rdma_event_str(rdma_cm_event_type event) {
  // clang-format off
  static constexpr std::array kNames{
      "RDMA_CM_EVENT_ADDR_RESOLVED", "RDMA_CM_EVENT_ADDR_ERROR", "RDMA_CM_EVENT_ROUTE_RESOLVED",
      "RDMA_CM_EVENT_ROUTE_ERROR", "RDMA_CM_EVENT_CONNECT_REQUEST", "RDMA_CM_EVENT_CONNECT_RESPONSE",
      "RDMA_CM_EVENT_CONNECT_ERROR", "RDMA_CM_EVENT_UNREACHABLE", "RDMA_CM_EVENT_REJECTED",
      "RDMA_CM_EVENT_ESTABLISHED", "RDMA_CM_EVENT_DISCONNECTED", "RDMA_CM_EVENT_DEVICE_REMOVAL",
      "RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR", "RDMA_CM_EVENT_ADDR_CHANGE",
      "RDMA_CM_EVENT_TIMEWAIT_EXIT"};
  // clang-format on
  return static_cast<size_t>(event) < kNames.size() ? kNames[event] : "UNKNOWN EVENT";
}
