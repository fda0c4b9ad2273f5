// Event channels, event delivery, and the waits of synchronous ids.
#include "rdmacm/id.h"
#include "support/names.h"

using namespace rdmapmd::rdmacm;

namespace {

void translate(const rdmapmd_cm_event& native, Event& event) {
  event.event = native.type;
  event.status = native.status;
  if (native.qp_type == IBV_QPT_UD)
    event.param.ud = {.ah_attr = native.ah_attr, .qp_num = native.conn.qp_num, .qkey = native.qkey};
  else
    event.param.conn = native.conn;
  // Both members of the union begin with private_data and private_data_len.
  const uint8_t length = event.param.conn.private_data_len = native.conn.private_data_len;
  event.param.conn.private_data = length != 0 ? event.data.data() : nullptr;
  std::copy_n(native.private_data, length, event.data.begin());
}

// Fills in the route of a connection request's new id. The path comes from the QP's RTR attributes, which
// have no address vector for UD or iWARP.
void fill_route_of_request(Id& id) {
  id.attach_device();
  id.fill_path_record();
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  if (api.cm_qp_attr(id.native, &attr, &mask) != 0 || (mask & IBV_QP_AV) == 0) return;
  id.path.dlid = htons(attr.ah_attr.dlid);
  id.path.flow_label = htonl(attr.ah_attr.grh.flow_label);
  id.path.traffic_class = attr.ah_attr.grh.traffic_class;
  id.path.sl = attr.ah_attr.sl;
  id.path.mtu = static_cast<uint8_t>(attr.path_mtu);
}

// Creates the new id of a connection request, and queues the event on the listener. The request is rejected
// if there is no memory.
void process_connect_request(Id& listener, const rdmapmd_cm_event& request) try {
  auto id = std::make_unique<Id>();
  id->cm_device = listener.cm_device;
  id->native = request.cm;
  id->state = Id::State::unaccepted;
  id->context = listener.context;
  id->ps = listener.ps;
  id->qp_type = request.qp_type;
  id->request_param = request.conn;
  id->traffic_class = listener.traffic_class;
  id->ack_timeout = listener.ack_timeout;
  id->set_channel(listener.event_channel());
  fill_route_of_request(*id);
  api.cm_set_context(request.cm, id.get());

  EventSlot slot = make_event({.id = id.get(), .listen_id = &listener});
  translate(request, *slot->event);
  register_id(*id);
  listener.queue_event(std::move(slot));
  listener.update_backlog(1);
  std::ignore = id.release();
} catch (const std::bad_alloc&) {
  api.cm_destroy(request.cm);
}

// Runs when the application reads a connection request, which frees a place in the backlog. The new id of a
// synchronous listener is synchronous too, so it gets a private channel.
int report_connect_request(Event& event) {
  const rdmapmd::NoCancellation no_cancel;
  control(event.listen_id, [](Id& listener) { return listener.update_backlog(-1); });
  if (!Id::of(event.listen_id).synchronous || rdma_migrate_id(event.id, nullptr) == 0) return 0;
  const int error = errno;
  rdma_destroy_id(event.id);
  rdma_ack_cm_event(&event);
  return to_cm_result(error);
}

EventChannel* make_channel(CmDevice& cm_device) try {
  const rdmapmd::NoCancellation no_cancel;
  const auto channel = std::make_shared<EventChannel>();
  channel->cm_device = &cm_device;
  channel->fd = channel->events.fd();
  if (channel->fd < 0) return nullptr;
  register_channel(channel);
  return channel.get();
} catch (const std::bad_alloc&) {
  errno = ENOMEM;
  return nullptr;
}

}  // namespace

EventSlot rdmapmd::rdmacm::make_event(const rdma_cm_event& details) {
  auto slot = std::make_unique<CmEventQueue::Slot>();
  slot->event = std::make_unique<Event>(Event{details});
  return slot;
}

void rdmapmd::rdmacm::on_native_event(rdmapmd_cm_event& event) {
  Id& id = *static_cast<Id*>(event.context);
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return process_connect_request(id, event);
  // As in Linux's ucma_event_handler, the new id of a request gets no events until it is accepted. If the
  // client gives up before that, rdma_accept fails.
  if (id.state == Id::State::unaccepted) return;
  if (id.driven_qp != nullptr && !id.drive_qp(event)) return;
  const bool established = event.type == RDMA_CM_EVENT_ESTABLISHED;
  if (established ? id.qp_type == IBV_QPT_UD : event.type != RDMA_CM_EVENT_CONNECT_RESPONSE)
    id.state = Id::State::ended;
  if (id.qp != nullptr && established) set_state(id.qp, IBV_QPS_RTS);
  if (id.qp != nullptr && (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL ||
                           event.type == RDMA_CM_EVENT_REJECTED || event.type == RDMA_CM_EVENT_CONNECT_ERROR))
    set_state(id.qp, IBV_QPS_ERR);

  auto& spare = id.spare_events.at(id.spares_used++);
  spare->event->id = &id;
  translate(event, *spare->event);
  id.queue_event(std::move(spare));
}

void Id::set_channel(EventChannel& next) {
  channel = &next;
  unlink();
  next.ids.push_back(*this);
}

void Id::queue_event(EventSlot slot) {
  slot->event->unacked = &unacked;
  event_channel().events.push(std::move(slot), &unacked);
}

void Id::queue_event(rdma_cm_event_type type, int status) {
  queue_event(make_event({.id = this, .event = type, .status = status}));
}

void Id::migrate_to(EventChannel& next, const Membership* cancelled) {
  List<verbs::QueueLink> queued;
  while (EventSlot slot = event_channel().events.remove_oldest_of(unacked))
    if (cancelled == nullptr || slot->event->membership.get() != cancelled)
      queued.push_back(static_cast<verbs::QueueLink&>(*slot.release()));
  set_channel(next);
  while (!queued.empty()) {
    EventSlot slot(&static_cast<CmEventQueue::Slot&>(queued.front()));
    queued.front().unlink();
    if (slot->event->listen_id != nullptr) of(slot->event->id).set_channel(next);
    queue_event(std::move(slot));
  }
}

void Id::ack_last_event() {
  if (event != nullptr) rdma_ack_cm_event(std::exchange(event, nullptr));
}

// Setting a path with rdma_set_option leaves a ROUTE_RESOLVED event on the channel. rdma_connect skips it, so
// as not to take it for its own result.
int Id::complete(bool skip_route_event) {
  if (!synchronous) return 0;
  do {
    ack_last_event();
    if (rdma_get_cm_event(channel, &event) != 0) return -1;
  } while (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED && skip_route_event);
  return to_cm_result(event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(event->status));
}

RDMAPMD_EXPORT rdma_event_channel* rdma_create_event_channel() {
  CmDevice* cm_device = CmDevice::get();
  return cm_device != nullptr ? make_channel(*cm_device) : nullptr;
}

// As in Linux's ucma_close, the ids that are left on the channel lose their ports and connections.
RDMAPMD_EXPORT void rdma_destroy_event_channel(rdma_event_channel* handle) {
  const rdmapmd::NoCancellation no_cancel;
  const std::shared_ptr<EventChannel> channel = find_channel(handle);
  if (!channel) return;
  with_group_lock(*channel->cm_device, [&] {
    while (!channel->ids.empty()) {
      channel->ids.front().synchronous = false;
      channel->ids.front().destroy_endpoint();
    }
    unregister_channel(handle);
    return 0;
  });
}

RDMAPMD_EXPORT int rdma_get_cm_event(rdma_event_channel* handle, rdma_cm_event** out) {
  if (handle == nullptr || out == nullptr) return to_cm_result(EINVAL);
  const std::shared_ptr<EventChannel> channel = find_channel(handle);
  if (!channel) {
    // A thread that loops on this call, as rping's does, may come back to it while the program ends. An
    // immediate failure would make it exit with an error first.
    sleep(1);  // NOLINT(clang-analyzer-unix.BlockInCriticalSection): no lock is held
    return to_cm_result(EINVAL);
  }
  while (auto taken = channel->events.pop()) {
    Event& event = *taken->release();
    if (event.listen_id != nullptr && report_connect_request(event) != 0) return -1;
    if (!event.membership || process_join(event)) {
      *out = &event;
      return 0;
    }
    rdma_ack_cm_event(&event);
  }
  return -1;
}

RDMAPMD_EXPORT int rdma_ack_cm_event(rdma_cm_event* handle) {
  if (handle == nullptr) return to_cm_result(EINVAL);
  const std::unique_ptr<Event> event(static_cast<Event*>(handle));
  if (event->membership) event->membership->unacked.acknowledge(1);
  event->unacked->acknowledge(1);
  return 0;
}

RDMAPMD_EXPORT int rdma_migrate_id(rdma_cm_id* handle, rdma_event_channel* wanted) {
  if (!is_registered(handle)) return to_cm_result(EINVAL);
  Id& id = Id::of(handle);
  if (wanted != nullptr ? !find_channel(wanted) : id.synchronous) return to_cm_result(EINVAL);
  if (wanted == id.channel && id.synchronous) return to_cm_result(EINVAL);
  id.ack_last_event();
  id.unacked.wait_until_acked();

  EventChannel* next = wanted != nullptr ? static_cast<EventChannel*>(wanted) : make_channel(*id.cm_device);
  if (next == nullptr) return -1;
  rdma_event_channel* unused = wanted == nullptr ? next : nullptr;
  const int result = control(handle, [&](Id&) {
    unused = std::exchange(id.synchronous, wanted == nullptr) ? id.channel : nullptr;
    id.migrate_to(*next);
    return 0;
  });
  if (unused != nullptr) rdma_destroy_event_channel(unused);
  return result;
}

RDMAPMD_EXPORT const char* rdma_event_str(rdma_cm_event_type event) { return rdmapmd::name_of(event); }
