#include "transport/queue_pair.h"

namespace rdmapmd::transport {

QueuePair::QueuePair(Scheduler& scheduler, const Options& options)
    : takes_requests_(options.receives != nullptr || options.domain != nullptr),
      scheduler_(scheduler),
      connection_{.keys = scheduler.keys_,
                  .stats = scheduler.stats_,
                  .pd = options.pd,
                  .number = options.number,
                  .service = options.service},
      requester_(connection_, scheduler.memory_, options.send, options.send_cq),
      responder_(connection_, scheduler.memory_, options.receives, options.receive_cq, options.domain),
      listener_(options.listener) {
  set_timer(kNever);
}

QueuePair::~QueuePair() { reset(); }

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
  if (next == IBV_QPS_RTS && state_ == IBV_QPS_RTR) requester_.start(wire::Psn(attributes.sq_psn));
  if (next == IBV_QPS_RTS && state_ == IBV_QPS_SQE) requester_.start(requester_.next_psn());
  if ((next == IBV_QPS_SQD) != (state_ == IBV_QPS_SQD)) {
    draining_ = next == IBV_QPS_SQD;
    tells_of_drain_ = attributes.en_sqd_async_notify != 0;
    requester_.pause(draining_);
  }
  connection_.qkey = attributes.qkey;
  requester_.configure(attributes);
  responder_.configure(attributes);
  state_ = next;
  react();
}

void QueuePair::set_route(const wire::Route* route, BackPressure* gate) {
  connection_.route = route;
  gate_ = gate;
  unlink();
  react();
}

void QueuePair::settle() {
  responder_.settle();
  react();
}

void QueuePair::forget(const ReceiveQueue& srq) {
  responder_.forget(srq);
  react();
}

size_t QueuePair::post_receive(std::span<const ibv_recv_wr> requests, int& error) {
  ReceiveQueue* queue = responder_.receives();
  error = EINVAL;
  if (state_ == IBV_QPS_RESET || queue == nullptr || queue->shared()) return 0;
  const size_t posted = queue->post(requests, error);
  if (state_ == IBV_QPS_ERR) responder_.flush();
  return posted;
}

void QueuePair::on_unusual(const wire::Packet& packet, Stat cause, Time now) {
  if (!packet.icrc_ok())
    connection_.stats.add(Stat::rx_drop_icrc);
  else if (packet.traits.operation == wire::Operation::congestion_notification)
    on_notification(now);
  else
    connection_.stats.add(cause);
}

void QueuePair::on_timer(Time now) {
  if (requester_.deadline() <= now) requester_.on_deadline(now);
  set_timer(requester_.deadline());
  react();
}

void QueuePair::on_fault_of(const ReceiveQueue& srq) {
  if (responder_.receives() != &srq || state_ == IBV_QPS_RESET || state_ == IBV_QPS_ERR) return;
  listener_.on_event(IBV_EVENT_QP_FATAL);
  enter_error();
}

// An unreliable QP goes on receiving after a send has failed.
void QueuePair::on_rare_condition() {
  if (responder_.failed() || requester_.overran_cq() || (requester_.failed() && connection_.reliable()))
    return enter_error();
  if (requester_.failed()) {
    if (state_ != IBV_QPS_ERR) state_ = IBV_QPS_SQE;
    draining_ = false;
    return requester_.flush();
  }
  if (!requester_.drained()) return;
  draining_ = false;
  if (tells_of_drain_) listener_.on_event(IBV_EVENT_SQ_DRAINED);
}

void QueuePair::enter_error() {
  if (state_ == IBV_QPS_ERR) return;
  draining_ = false;
  state_ = IBV_QPS_ERR;
  if (const auto event = responder_.fault_event()) listener_.on_event(*event);
  if (requester_.overran_cq()) listener_.on_event(IBV_EVENT_QP_FATAL);
  requester_.flush();
  responder_.flush();
  if (!connection_.is_xrc() && responder_.receives()->shared())
    listener_.on_event(IBV_EVENT_QP_LAST_WQE_REACHED);
}

// Those of an XRC target are its SRQs', and stay.
void QueuePair::remove_completions() {
  if (requester_.cq() == nullptr) return;
  const auto discard = [this](const CompletionQueue::Entry& entry) {
    if (responder_.receives() != nullptr) responder_.receives()->discard(entry);
  };
  requester_.cq()->remove(connection_.number, discard);
  if (responder_.cq() != nullptr && responder_.cq() != requester_.cq())
    responder_.cq()->remove(connection_.number, discard);
}

void QueuePair::reset() {
  remove_completions();
  requester_.reset();
  responder_.reset();
  unlink();
  connection_.route = nullptr;
  gate_ = nullptr;
  pacer_ = {};
  established_ = draining_ = congested_ = notification_due_ = false;
  state_ = IBV_QPS_RESET;
}

}  // namespace rdmapmd::transport
