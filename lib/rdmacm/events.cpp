// Event channels, and the waiting of synchronous ids.
#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

void translate(const rdmapmd_cm_event& native, Event& event) {
  event.event = native.type;
  event.status = native.status;
  if (native.qp_type == IBV_QPT_UD)
    event.param.ud = {.ah_attr = native.ah_attr, .qp_num = native.conn.qp_num, .qkey = native.qkey};
  else
    event.param.conn = native.conn;
  // Both members of the union begin with these two fields.
  const uint8_t length = event.param.conn.private_data_len = native.conn.private_data_len;
  event.param.conn.private_data = length != 0 ? event.data.data() : nullptr;
  std::copy_n(native.private_data, length, event.data.begin());
}

// UD and iWARP have no path to give.
void take_route_of_request(Id& id) {
  id.take_device();
  id.take_route();
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  if (rdmapmd_cm_qp_attr(id.native, &attr, &mask) != 0 || (mask & IBV_QP_AV) == 0) return;
  id.path.dlid = htons(attr.ah_attr.dlid);
  id.path.flow_label = htonl(attr.ah_attr.grh.flow_label);
  id.path.traffic_class = attr.ah_attr.grh.traffic_class;
  id.path.sl = attr.ah_attr.sl;
  id.path.mtu = static_cast<uint8_t>(attr.path_mtu);
}

// A request for which there is no memory is rejected.
void adopt_request(Id& listener, const rdmapmd_cm_event& request) try {
  auto id = std::make_unique<Id>();
  id->home = listener.home;
  id->native = request.cm;
  id->stage = Id::Stage::requested;
  id->context = listener.context;
  id->ps = listener.ps;
  id->qp_type = request.qp_type;
  id->requested = request.conn;
  id->traffic_class = listener.traffic_class;
  id->ack_timeout = listener.ack_timeout;
  id->set_channel(listener.own_channel());
  take_route_of_request(*id);
  rdmapmd_cm_set_context(request.cm, id.get());

  EventSlot slot = make_event({.id = id.get(), .listen_id = &listener});
  translate(request, *slot->event);
  enrol(*id);
  listener.raise(std::move(slot));
  listener.count_unseen_requests(1);
  std::ignore = id.release();
} catch (const std::bad_alloc&) {
  rdmapmd_cm_destroy(request.cm);
}

// The request of a synchronous listener is synchronous too, so it needs a channel of its own.
int hand_out_request(Event& event) {
  const rdmapmd::NoCancellation whole;
  control(event.listen_id, [](Id& listener) { return listener.count_unseen_requests(-1); });
  if (!Id::of(event.listen_id).synchronous || rdma_migrate_id(event.id, nullptr) == 0) return 0;
  const int error = errno;
  rdma_destroy_id(event.id);
  rdma_ack_cm_event(&event);
  return result_of(error);
}

Channel* make_channel(Home& home) try {
  const rdmapmd::NoCancellation whole;
  const auto channel = std::make_shared<Channel>();
  channel->home = &home;
  channel->fd = channel->events.fd();
  if (channel->fd < 0) return nullptr;
  enrol(channel);
  return channel.get();
} catch (const std::bad_alloc&) {
  errno = ENOMEM;
  return nullptr;
}

}  // namespace

EventSlot rdmapmd::rdmacm::make_event(const rdma_cm_event& details) {
  auto slot = std::make_unique<Events::Slot>();
  slot->event = std::make_unique<Event>(Event{details});
  return slot;
}

void rdmapmd::rdmacm::on_native_event(const rdmapmd_cm_event& event) {
  Id& id = *static_cast<Id*>(event.context);
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return adopt_request(id, event);
  // As on Linux, a request has no events until it is accepted. If its client gives up, rdma_accept fails.
  if (id.stage == Id::Stage::requested) return;
  const bool established = event.type == RDMA_CM_EVENT_ESTABLISHED;
  if (established ? id.qp_type == IBV_QPT_UD : event.type != RDMA_CM_EVENT_CONNECT_RESPONSE)
    id.stage = Id::Stage::ended;
  if (id.qp != nullptr && established) id.qp->state = IBV_QPS_RTS;
  if (id.qp != nullptr && (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL ||
                           event.type == RDMA_CM_EVENT_REJECTED || event.type == RDMA_CM_EVENT_CONNECT_ERROR))
    id.qp->state = IBV_QPS_ERR;

  auto& spare = id.spare_events.at(id.spares_used++);
  spare->event->id = &id;
  translate(event, *spare->event);
  id.raise(std::move(spare));
}

void Id::set_channel(Channel& next) {
  channel = &next;
  unlink();
  next.ids.push_back(*this);
}

void Id::raise(EventSlot slot) {
  slot->event->receipts = &receipts;
  own_channel().events.put(std::move(slot), &receipts);
}

void Id::raise(rdma_cm_event_type type, int status) {
  raise(make_event({.id = this, .event = type, .status = status}));
}

void Id::move_to(Channel& next, const Membership* cancelled) {
  List<verbs::OfMailbox> waiting;
  while (EventSlot slot = own_channel().events.withdraw(receipts))
    if (cancelled == nullptr || slot->event->membership.get() != cancelled)
      waiting.push_back(static_cast<verbs::OfMailbox&>(*slot.release()));
  set_channel(next);
  while (!waiting.empty()) {
    EventSlot slot(&static_cast<Events::Slot&>(waiting.front()));
    waiting.front().unlink();
    if (slot->event->listen_id != nullptr) of(slot->event->id).set_channel(next);
    raise(std::move(slot));
  }
}

void Id::ack_kept_event() {
  if (event != nullptr) rdma_ack_cm_event(std::exchange(event, nullptr));
}

// rdma_set_option leaves the event of a path in the channel, and a connection does not take it for its own.
int Id::complete(bool past_routing) {
  if (!synchronous) return 0;
  do {
    ack_kept_event();
    if (rdma_get_cm_event(channel, &event) != 0) return -1;
  } while (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED && past_routing);
  return result_of(event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(event->status));
}

RDMAPMD_EXPORT rdma_event_channel* rdma_create_event_channel() {
  Home* home = Home::get();
  return home != nullptr ? make_channel(*home) : nullptr;
}

// As when the kernel's file is closed, the ids that are left on it lose their ports and connections.
RDMAPMD_EXPORT void rdma_destroy_event_channel(rdma_event_channel* handle) {
  const rdmapmd::NoCancellation whole;
  const std::shared_ptr<Channel> channel = find_channel(handle);
  if (!channel) return;
  with_group(*channel->home, [&] {
    while (!channel->ids.empty()) {
      channel->ids.front().synchronous = false;
      channel->ids.front().retire();
    }
    forget(handle);
    return 0;
  });
}

RDMAPMD_EXPORT int rdma_get_cm_event(rdma_event_channel* handle, rdma_cm_event** out) {
  if (handle == nullptr || out == nullptr) return result_of(EINVAL);
  const std::shared_ptr<Channel> channel = find_channel(handle);
  if (!channel) {
    // A thread that loops on this call may come back to it while the program ends, as rping's does. A quick
    // refusal would make it exit with an error first.
    sleep(1);  // NOLINT(clang-analyzer-unix.BlockInCriticalSection): no lock is held
    return result_of(EINVAL);
  }
  while (auto taken = channel->events.take()) {
    Event& event = *taken->release();
    if (event.listen_id != nullptr && hand_out_request(event) != 0) return -1;
    if (!event.membership || finish_join(event)) {
      *out = &event;
      return 0;
    }
    rdma_ack_cm_event(&event);
  }
  return -1;
}

RDMAPMD_EXPORT int rdma_ack_cm_event(rdma_cm_event* handle) {
  if (handle == nullptr) return result_of(EINVAL);
  const std::unique_ptr<Event> event(static_cast<Event*>(handle));
  if (event->membership) event->membership->receipts.pay(1);
  event->receipts->pay(1);
  return 0;
}

RDMAPMD_EXPORT int rdma_migrate_id(rdma_cm_id* handle, rdma_event_channel* wanted) {
  if (!is_known(handle)) return result_of(EINVAL);
  Id& id = Id::of(handle);
  if (wanted != nullptr ? !find_channel(wanted) : id.synchronous) return result_of(EINVAL);
  if (wanted == id.channel && id.synchronous) return result_of(EINVAL);
  id.ack_kept_event();
  id.receipts.wait_until_paid();

  Channel* next = wanted != nullptr ? static_cast<Channel*>(wanted) : make_channel(*id.home);
  if (next == nullptr) return -1;
  rdma_event_channel* unused = wanted == nullptr ? next : nullptr;
  const int result = control(handle, [&](Id&) {
    unused = std::exchange(id.synchronous, wanted == nullptr) ? id.channel : nullptr;
    id.move_to(*next);
    return 0;
  });
  if (unused != nullptr) rdma_destroy_event_channel(unused);
  return result;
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
