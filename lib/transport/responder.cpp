// The responder's sequencing: which requests run, and what is said about them.
#include "transport/responder.h"

namespace rdmapmd::transport {

using wire::Operation;
using wire::Syndrome;

void Responder::start(const ibv_qp_attr& attributes) {
  fetches_.reset(attributes.max_dest_rd_atomic);
  expected_ = wire::Psn(attributes.rq_psn);
}

void Responder::configure(const ibv_qp_attr& attributes) {
  rnr_timer_ = attributes.min_rnr_timer;
  access_ = static_cast<uint8_t>(attributes.qp_access_flags);
}

bool Responder::on_request(const wire::Packet& packet) {
  uint8_t* destination = fused_destination(packet);
  bool intact = false;
  if (destination != nullptr && !without_fault([&] { intact = packet.copy_and_check_icrc(destination); }))
    destination = nullptr;
  if (!(destination != nullptr ? intact : packet.icrc_ok())) return false;

  const wire::Psn psn = packet.bth().psn();
  if (faulted_) [[unlikely]]
    connection_.stats.add(Stat::rx_drop_qp_state);
  else if (psn == expected_) [[likely]]
    execute(packet, destination != nullptr);
  else if (psn.precedes(expected_))
    on_duplicate(packet);
  else {
    connection_.stats.add(Stat::rx_drop_out_of_sequence);
    report_gap();
  }
  return true;
}

// A payload is copied before its ICRC is known only into the unfilled part of a receive that this QP holds.
// The application cannot be reading that, and the retransmission overwrites it.
uint8_t* Responder::fused_destination(const wire::Packet& packet) const {
  if (message_ != Message::send || !packet.can_check_while_copying()) return nullptr;
  if (packet.traits.operation != Operation::send || packet.bth().psn() != expected_ || faulted_ ||
      !in_order(packet, Message::send) || received_ + uint64_t{packet.size} > held_->capacity)
    return nullptr;
  uint8_t* destination = nullptr;
  connection_.keys.walk(receives_->pd(), held_->scatter_list(), received_, packet.size,
                        IBV_ACCESS_LOCAL_WRITE, [&](std::span<uint8_t> part) {
                          if (part.size() == packet.size) destination = part.data();
                        });
  return destination;
}

void Responder::on_duplicate(const wire::Packet& packet) {
  connection_.stats.add(Stat::rx_drop_duplicate);
  const Operation operation = packet.traits.operation;
  if (operation >= Operation::read && operation <= Operation::atomic_write)
    fetches_.repeat(packet, connection_);
  else if (!reply_)
    reply_ = Syndrome::ack();
}

void Responder::report_gap() {
  if (std::exchange(awaiting_retry_, true)) return;
  connection_.stats.add(Stat::tx_sequence_naks);
  reply_ = Syndrome::nak(wire::Nak::sequence);
}

void Responder::skip_to(Position position) {
  on_awaited();
  expected_ = position.expected;
  msn_ = position.msn;
}

// The rest of a message that has begun has nowhere to go.
void Responder::forget(const ReceiveQueue& srq) {
  if (receives_ != &srq) return;
  if (held_ != nullptr) receives_->abandon(*std::exchange(held_, nullptr));
  if (message_ != Message::none) fault({.nak = wire::Nak::remote_operation, .event = IBV_EVENT_QP_FATAL});
  message_ = Message::none;
  receives_ = nullptr;
  cq_ = nullptr;
  srq_ = kNoSrq;
}

void Responder::not_ready() {
  if (!connection_.reliable()) return abandon_message(Stat::rx_drop_no_receive);
  connection_.stats.add(Stat::tx_rnr_naks);
  awaiting_retry_ = true;
  reply_ = Syndrome::rnr(rnr_timer_);
}

// An unreliable QP outlives a bad request.
void Responder::refuse(const Fault& cause, Stat if_unreliable) {
  if (connection_.reliable())
    fault(cause);
  else
    abandon_message(if_unreliable);
}

void Responder::fault(const Fault& fault) {
  faulted_ = true;
  fault_ = fault;
  if (!connection_.reliable()) return;
  connection_.stats.add(Stat::tx_fatal_naks);
  reply_ = Syndrome::nak(fault.nak);
}

void Responder::fill(Batch& batch, uint32_t responses) {
  if (fetches_.has_output()) {
    if (const auto refused = fetches_.fill(batch, connection_, responses)) {
      fetches_.abandon();
      expected_ = *refused;
      refuse_access();
    }
  }
  // An ACK that overtook a response would tell the requester that the response was lost.
  if (!reply_ || fetches_.has_output() || batch.full()) return;
  const wire::Psn psn = *reply_ == Syndrome::ack() ? expected_ - 1 : expected_;
  batch.add(connection_, {.opcode = wire::Opcode::acknowledge, .psn = psn})
      .append(wire::Aeth::of(*reply_, msn_));
  reply_.reset();
  unacknowledged_ = false;
}

void Responder::settle() {
  fetches_.abandon();
  acknowledge_all();
}

void Responder::acknowledge_all() {
  if (unacknowledged_ && !reply_ && connection_.reliable()) reply_ = Syndrome::ack();
}

// Only a QP's own queue is flushed. An SRQ's receives stay for its other QPs.
void Responder::flush() {
  settle();
  if (held_ != nullptr)
    receives_->complete(*std::exchange(held_, nullptr), *cq_, connection_.number,
                        faulted_ ? fault_.receive_status : IBV_WC_WR_FLUSH_ERR);
  message_ = Message::none;
  if (receives_ == nullptr || receives_->shared()) return;
  while (Receive* receive = receives_->take())
    receives_->complete(*receive, *cq_, connection_.number, IBV_WC_WR_FLUSH_ERR);
}

void Responder::reset() {
  if (held_ != nullptr) receives_->abandon(*std::exchange(held_, nullptr));
  if (receives_ != nullptr && !receives_->shared()) receives_->clear();
  fetches_.reset(0);
  msn_ = 0;
  message_ = Message::none;
  reply_.reset();
  awaiting_retry_ = unacknowledged_ = faulted_ = false;
}

}  // namespace rdmapmd::transport
