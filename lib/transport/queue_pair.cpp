#include "transport/queue_pair.h"

namespace rdmapmd::transport {

QueuePair::QueuePair(Scheduler& scheduler, const Options& options)
    : scheduler_(scheduler),
      connection_{.regions = scheduler.regions_,
                  .stats = scheduler.stats_,
                  .pd = options.pd,
                  .number = options.number},
      requester_(connection_, scheduler.memory_, options.send, options.send_cq),
      responder_(connection_, scheduler.memory_, options.receives, options.receive_cq),
      alarm_(scheduler.alarms_.emplace_hint(scheduler.alarms_.end(), kNever, this)),
      listener_(options.listener) {}

QueuePair::~QueuePair() {
  reset();
  scheduler_.alarms_.erase(alarm_);
}

void QueuePair::modify(const ibv_qp_attr& attributes) {
  const ibv_qp_state next = attributes.qp_state;
  if (next == IBV_QPS_RESET) return reset();
  if (next == IBV_QPS_ERR) {
    enter_error();
    return react();
  }
  if (next == IBV_QPS_RTR) {
    responder_.start(attributes);
    connection_.peer_number = attributes.dest_qp_num;
    connection_.mtu_log2 = static_cast<uint8_t>(attributes.path_mtu + 7);
  }
  if (next == IBV_QPS_RTS && state_ == IBV_QPS_RTR) requester_.start(attributes);
  responder_.configure(attributes);
  state_ = next;
}

void QueuePair::set_route(const wire::Route* route) {
  connection_.route = route;
  unlink();
  react();
}

void QueuePair::settle() {
  responder_.settle();
  react();
}

size_t QueuePair::post_send(std::span<const ibv_send_wr> requests, int& error) {
  size_t posted = 0;
  error = state_ == IBV_QPS_RTS || state_ == IBV_QPS_ERR ? 0 : EINVAL;
  while (posted < requests.size() && error == 0 && (error = requester_.post(requests[posted])) == 0) ++posted;
  if (state_ == IBV_QPS_ERR) [[unlikely]]
    requester_.flush();
  else if (connection_.route != nullptr && requester_.has_output())
    scheduler_.ready_.push_back(*this);
  return posted;
}

size_t QueuePair::post_receive(std::span<const ibv_recv_wr> requests, int& error) {
  ReceiveQueue& queue = responder_.receives();
  error = EINVAL;
  if (state_ == IBV_QPS_RESET || queue.shared()) return 0;
  const size_t posted = queue.post(requests, error);
  if (state_ == IBV_QPS_ERR) responder_.flush();
  return posted;
}

void QueuePair::on_packet(const wire::Packet& packet, Time now) {
  const wire::Operation operation = packet.traits.operation;
  const bool request = !wire::is_response(operation);
  const bool listening = state_ == IBV_QPS_RTS || (state_ == IBV_QPS_RTR && request);
  if (!listening || operation == wire::Operation::other_service) [[unlikely]] {
    const Stat cause = listening ? Stat::rx_drop_service : Stat::rx_drop_qp_state;
    return connection_.stats.add(packet.intact() ? cause : Stat::rx_drop_icrc);
  }
  if (!(request ? responder_.on_request(packet) : packet.intact()))
    return connection_.stats.add(Stat::rx_drop_icrc);
  if (!request) requester_.on_response(packet, now);
  if (state_ == IBV_QPS_RTR && !std::exchange(established_, true)) listener_.on_event(IBV_EVENT_COMM_EST);
  react();
}

// Responses go first: a requester that never pauses must not keep the peer waiting for its ACKs.
void QueuePair::fill(Batch& batch, Time now) {
  if (responder_.has_output()) responder_.fill(batch);
  requester_.fill(batch, now);
  react();
}

void QueuePair::on_alarm(Time now) {
  if (requester_.deadline() <= now) requester_.on_deadline();
  set_alarm(requester_.deadline());
  react();
}

void QueuePair::on_fault_of(const ReceiveQueue& srq) {
  if (&responder_.receives() != &srq || state_ == IBV_QPS_RESET || state_ == IBV_QPS_ERR) return;
  listener_.on_event(IBV_EVENT_QP_FATAL);
  enter_error();
}

// Acts on what the two halves have just done.
void QueuePair::react() {
  if (requester_.failed() || responder_.failed()) [[unlikely]]
    enter_error();
  if (requester_.deadline() < alarm_time_) set_alarm(requester_.deadline());
  if (connection_.route != nullptr && (requester_.has_output() || responder_.has_output()))
    scheduler_.ready_.push_back(*this);
}

void QueuePair::set_alarm(Time time) {
  auto node = scheduler_.alarms_.extract(alarm_);
  node.key() = alarm_time_ = time;
  alarm_ = scheduler_.alarms_.insert(std::move(node));
}

void QueuePair::enter_error() {
  if (state_ == IBV_QPS_ERR) return;
  state_ = IBV_QPS_ERR;
  if (const auto event = responder_.fault_event()) listener_.on_event(*event);
  if (requester_.overran_cq()) listener_.on_event(IBV_EVENT_QP_FATAL);
  requester_.flush();
  responder_.flush();
  if (responder_.receives().shared()) listener_.on_event(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void QueuePair::reset() {
  const auto discard = [this](const CompletionQueue::Entry& entry) { responder_.receives().discard(entry); };
  requester_.cq().remove_all_of(connection_.number, discard);
  if (&responder_.cq() != &requester_.cq()) responder_.cq().remove_all_of(connection_.number, discard);
  requester_.reset();
  responder_.reset();
  unlink();
  connection_.route = nullptr;
  established_ = false;
  state_ = IBV_QPS_RESET;
}

}  // namespace rdmapmd::transport
