#include "transport/queue_pair.h"

namespace rdmapmd::transport {

QueuePair::QueuePair(Scheduler& scheduler, const Options& options)
    : has_responder_(options.receives != nullptr || options.domain != nullptr),
      scheduler_(scheduler),
      connection_{.keys = scheduler.keys_,
                  .stats = scheduler.stats_,
                  .pd = options.pd,
                  .number = options.number,
                  .service = options.service,
                  .shared = &scheduler.shared_},
      requester_(connection_, scheduler.memory_, options.send, options.send_cq),
      responder_(connection_, scheduler.memory_, options.receives, options.receive_cq, options.domain),
      listener_(options.listener) {
  set_timer(kNever);
  scheduler_.shared_.count_qps(1);
}

QueuePair::~QueuePair() {
  reset();
  scheduler_.shared_.count_qps(-1);
}

void QueuePair::modify(const ibv_qp_attr& attributes) {
  const ibv_qp_state next = attributes.qp_state;
  if (next == IBV_QPS_RESET) return reset();
  if (next == IBV_QPS_ERR) {
    enter_error();
    return reschedule();
  }
  if (next == IBV_QPS_RTR) {
    responder_.start(attributes);
    connection_.dest_qp_num = attributes.dest_qp_num;
    connection_.mtu_log2 = static_cast<uint8_t>(attributes.path_mtu + 7);
  }
  if (next == IBV_QPS_RTS && state_ == IBV_QPS_RTR) requester_.start(wire::Psn(attributes.sq_psn));
  if (next == IBV_QPS_RTS && state_ == IBV_QPS_SQE) requester_.start(requester_.next_psn());
  if ((next == IBV_QPS_SQD) != (state_ == IBV_QPS_SQD)) {
    draining_ = next == IBV_QPS_SQD;
    notifies_sq_drained_ = attributes.en_sqd_async_notify != 0;
    requester_.pause(draining_);
  }
  connection_.qkey = attributes.qkey;
  requester_.configure(attributes);
  responder_.configure(attributes);
  state_ = next;
  reschedule();
}

void QueuePair::set_route(const wire::Route* route, BackPressure* back_pressure) {
  connection_.route = route;
  back_pressure_ = back_pressure;
  unlink();
  reschedule();
}

void QueuePair::queue_final_ack() {
  responder_.queue_final_ack();
  reschedule();
}

void QueuePair::detach_srq(const ReceiveQueue& srq) {
  responder_.detach_srq(srq);
  reschedule();
}

// Returns true if the QP may send packets after all. A direct transfer needs no packets, so it is tried
// first.
bool QueuePair::passes_back_pressure(Batch& batch, Time now) {
  if (requester_.fill_directly(batch, now)) {
    reschedule();
    return false;
  }
  if (back_pressure_->try_open(now)) return true;
  back_pressure_->waiting.push_back(*this);
  return false;
}

void QueuePair::on_transferred(wire::Psn expected) {
  if (expected != responder_.expected_psn()) responder_.on_transferred(expected);
  note_first_packet();
}

void QueuePair::on_reference(const wire::Packet& packet, const Reference& reference, DirectPath& path) {
  if (state_ < IBV_QPS_RTR || state_ == IBV_QPS_ERR) return connection_.stats.add(Stat::rx_drop_qp_state);
  responder_.on_reference(packet, reference, path);
  note_first_packet();
  reschedule();
}

bool QueuePair::oldest_unacked_is_one_sided(Time now) {
  const bool waits = requester_.oldest_unacked_is_one_sided(now);
  reschedule();
  return waits;
}

void QueuePair::on_recalled(bool none_was_read) {
  requester_.on_recalled(none_was_read);
  unlink();
  reschedule();
}

size_t QueuePair::post_receive(std::span<const ibv_recv_wr> wrs, int& error) {
  ReceiveQueue* queue = responder_.receives();
  error = EINVAL;
  if (state_ == IBV_QPS_RESET || queue == nullptr || queue->shared()) return 0;
  const size_t posted = queue->post(wrs, error);
  if (state_ == IBV_QPS_ERR) responder_.flush();
  return posted;
}

// Handles a CNP, or a packet that the QP's state or service does not accept, which is counted as `cause`.
void QueuePair::on_cnp_or_drop(const wire::Packet& packet, Stat cause, Time now) {
  if (!packet.icrc_ok())
    connection_.stats.add(Stat::rx_drop_icrc);
  else if (packet.traits.operation == wire::Operation::congestion_notification)
    on_cnp(now);
  else
    connection_.stats.add(cause);
}

// The timer wheel may fire early, or the deadline may have moved. The QP then only sets its timer again.
void QueuePair::on_timer(Time now) {
  if (requester_.deadline() <= now) requester_.on_deadline(now);
  set_timer(requester_.deadline());
  reschedule();
}

void QueuePair::on_srq_error(const ReceiveQueue& srq) {
  if (responder_.receives() != &srq || state_ == IBV_QPS_RESET || state_ == IBV_QPS_ERR) return;
  report({static_cast<uint8_t>(Cause::srq_lost)});
  listener_.on_event(IBV_EVENT_QP_FATAL);
  enter_error();
}

// Handles a failure of either half, or the end of an SQ drain. After a failed send a UC or UD QP enters SQE,
// in which it goes on receiving.
void QueuePair::on_failure_or_drain() {
  if (requester_.failed() && state_ < IBV_QPS_SQE)
    report(requester_.failure());
  else if (responder_.failed() && state_ != IBV_QPS_ERR)
    report(responder_.failure());
  if (responder_.failed() || requester_.overran_cq() || (requester_.failed() && connection_.reliable()))
    return enter_error();
  if (requester_.failed()) {
    if (state_ != IBV_QPS_ERR) state_ = IBV_QPS_SQE;
    draining_ = false;
    return requester_.flush();
  }
  if (!requester_.drained()) return;
  draining_ = false;
  if (notifies_sq_drained_) listener_.on_event(IBV_EVENT_SQ_DRAINED);
}

// Puts the QP on the ReadBudget's waiting list, unless it has other packets to send. Two hosts that read from
// each other would otherwise each hold back the responses that free the other's budget.
[[gnu::noinline]] void QueuePair::await_read_budget() {
  if (!responder_.has_output() && !requester_.has_recovery_output() && !cnp_due_)
    return scheduler_.shared_.reads.waiting.push_back(*this);
  unlink();
  requester_.stop_awaiting_budget();
}

void QueuePair::enter_error() {
  if (state_ == IBV_QPS_ERR) return;
  draining_ = false;
  state_ = IBV_QPS_ERR;
  if (requester_.awaits_budget()) unlink();
  listener_.on_error_state();
  if (const auto event = responder_.fault_event()) listener_.on_event(*event);
  if (requester_.overran_cq()) listener_.on_event(IBV_EVENT_QP_FATAL);
  requester_.flush();
  responder_.flush();
  if (!connection_.is_xrc() && responder_.receives()->shared())
    listener_.on_event(IBV_EVENT_QP_LAST_WQE_REACHED);
}

// An XRC target has no CQ. Its CQEs belong to the SRQs, and stay.
void QueuePair::remove_completions() {
  if (requester_.cq() == nullptr) return;
  const auto discard = [this](const CompletionQueue::Cqe& cqe) {
    if (responder_.receives() != nullptr) responder_.receives()->discard(cqe);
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
  connection_.is_direct = false;
  connection_.vendor_err = 0;
  connection_.loss_rate = LossRate::rare;
  back_pressure_ = nullptr;
  pacer_ = {};
  established_ = draining_ = congested_ = cnp_due_ = false;
  state_ = IBV_QPS_RESET;
}

}  // namespace rdmapmd::transport
