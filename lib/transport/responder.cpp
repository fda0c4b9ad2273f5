// The responder's sequencing: the PSN check, duplicates, ACKs and NAKs. Linux's Soft-RoCE shows the same
// rules in check_psn() and duplicate_request() (rxe_resp.c).
#include "transport/responder.h"

#include "support/flush.h"

namespace rdmapmd::transport {

using wire::Operation;
using wire::Syndrome;

void Responder::start(const ibv_qp_attr& attributes) {
  resources_.reset(attributes.max_dest_rd_atomic);
  expected_ = wire::Psn(attributes.rq_psn);
}

void Responder::configure(const ibv_qp_attr& attributes) {
  rnr_timer_ = attributes.min_rnr_timer & 31U;
  access_ = static_cast<uint8_t>(attributes.qp_access_flags);
  flush_types_ = (attributes.qp_access_flags >> kFlushAccessShift) & 3U;
}

bool Responder::on_request(const wire::Packet& packet) {
  if (packet.bth().psn() != expected_ || faulted_) [[unlikely]]
    return on_unexpected(packet);
  uint8_t* destination = early_copy_destination(packet);
  bool intact = false;
  if (destination != nullptr && !without_fault([&] { intact = packet.copy_and_check_icrc(destination); }))
    destination = nullptr;
  if (!(destination != nullptr ? intact : packet.icrc_ok())) return false;
  execute(packet, destination != nullptr);
  if (has_out_of_order_) [[unlikely]]
    execute_buffered();
  return true;
}

[[gnu::noinline]] bool Responder::on_unexpected(const wire::Packet& packet) {
  const wire::Psn psn = packet.bth().psn();
  if (!faulted_ && may_keep(psn)) {
    const Stat outcome = buffer_out_of_order(packet);
    if (outcome == Stat::rx_drop_icrc) return false;
    connection_.stats.add(outcome);
    report_gap();
  } else if (!packet.icrc_ok()) {
    return false;
  } else if (faulted_) {
    connection_.stats.add(Stat::rx_drop_qp_state);
  } else if (psn.precedes(expected_)) {
    on_duplicate(packet);
  } else {
    connection_.stats.add(Stat::rx_drop_out_of_sequence);
    nak_sequence_error();
  }
  return true;
}

// Returns where the payload may be copied while its ICRC is computed, or null. Unchecked bytes go only into
// the unfilled part of a receive WQE that this QP already holds. The application cannot be reading that, and
// if the ICRC is wrong the retransmission overwrites it.
uint8_t* Responder::destination_in_wqe(const wire::Packet& packet) const {
  if (!packet.can_check_while_copying()) return nullptr;
  if (packet.traits.operation != Operation::send || !is_valid_in_message(packet, Message::send) ||
      received_ + uint64_t{packet.size} > wqe_->capacity)
    return nullptr;
  uint8_t* destination = nullptr;
  connection_.keys.for_each_segment(receives_->pd(), wqe_->sges(), received_, packet.size,
                                    IBV_ACCESS_LOCAL_WRITE, [&](std::span<uint8_t> segment) {
                                      if (segment.size() == packet.size) destination = segment.data();
                                    });
  return destination;
}

// A duplicate read, atomic or FLUSH gets its response again. Any other duplicate is acknowledged and not
// executed. An ACK probe (see Requester::send_probe) is no sign of loss, so it does not count as a drop. Nor
// does a request for more of a read.
void Responder::on_duplicate(const wire::Packet& packet) {
  const Operation operation = packet.traits.operation;
  if (operation >= Operation::read && operation <= Operation::flush) {
    if (operation != Operation::read || packet.bth().span() == 0)
      connection_.stats.add(Stat::rx_drop_duplicate);
    return resources_.replay(packet, connection_);
  }
  const bool is_probe =
      operation == Operation::write && packet.size == 0 && packet.traits.first && !packet.traits.immediate;
  connection_.stats.add(is_probe ? Stat::rx_ack_probes : Stat::rx_drop_duplicate);
  if (is_probe && packet.extension<wire::Reth>().rkey == wire::Sack::kProbeKey)
    on_selective_probe(packet.extension<wire::Reth>().address);
  else if (!is_probe && reordering_)
    ++reordering_->duplicates;
  if (!reply_) reply_ = Syndrome::ack();
}

void Responder::nak_sequence_error() {
  if (std::exchange(nak_sent_, true)) return;
  nak_was_rnr_ = false;
  connection_.stats.add(Stat::tx_sequence_naks);
  reply_ = Syndrome::nak(wire::Nak::sequence);
}

void Responder::skip_to(Position position) {
  on_expected_psn();
  expected_ = position.expected;
  msn_ = position.msn;
}

// If a message into this SRQ is in progress, the rest of it has nowhere to go, and the QP fails.
void Responder::detach_srq(const ReceiveQueue& srq) {
  if (receives_ != &srq) return;
  if (wqe_ != nullptr) receives_->abandon(*std::exchange(wqe_, nullptr));
  if (message_ != Message::none)
    fault({.nak = wire::Nak::remote_operation, .cause = Cause::srq_lost, .event = IBV_EVENT_QP_FATAL});
  message_ = Message::none;
  receives_ = nullptr;
  cq_ = nullptr;
  srq_ = kNoSrq;
}

// No receive WQE is posted. A reliable QP sends an RNR NAK, and an unreliable one drops the message.
void Responder::on_receiver_not_ready() {
  if (!connection_.reliable()) return drop_message(Stat::rx_drop_no_receive);
  connection_.stats.add(Stat::tx_rnr_naks);
  nak_sent_ = nak_was_rnr_ = true;
  reply_ = Syndrome::rnr(rnr_timer_);
}

void Responder::refuse(const Fault& cause, Stat if_unreliable) {
  if (connection_.reliable())
    fault(cause);
  else
    drop_message(if_unreliable);
}

void Responder::fault(const Fault& fault) {
  faulted_ = true;
  fault_ = fault;
  if (!connection_.reliable()) return;
  connection_.stats.add(Stat::tx_fatal_naks);
  reply_ = Syndrome::nak(fault.nak);
}

void Responder::fill(Batch& batch, uint32_t responses) {
  if (resources_.has_output()) {
    if (const auto refused = resources_.fill(batch, connection_, responses)) {
      resources_.abandon();
      expected_ = *refused;
      reth_ = {};
      fault({wire::Nak::remote_access, Cause::unknown_key, Operation::read, IBV_WC_WR_FLUSH_ERR,
             IBV_EVENT_QP_ACCESS_ERR});
    }
  }
  // An ACK must not overtake a read or atomic response: the requester would take that response for lost.
  if (!reply_ || resources_.has_output() || batch.full()) return;
  const bool is_ack = *reply_ == Syndrome::ack();
  if ((has_out_of_order_ || echo_due_) && is_ack && sends_sacks()) [[unlikely]] {
    add_sack(batch);
  } else {
    const auto add = [&](wire::Psn psn, Syndrome syndrome) {
      batch.add(connection_, {.opcode = wire::Opcode::acknowledge, .psn = psn})
          .append(wire::Aeth::of(syndrome, msn_));
    };
    if (faulted_ && !is_ack && fault_.cause != Cause::unknown_key) [[unlikely]] {
      if (batch.room() < 2) return batch.end();
      add(CauseAck::psn_for(fault_.cause, expected_), Syndrome::ack());
    }
    add(is_ack ? expected_ - 1 : expected_, *reply_);
  }
  reply_.reset();
  unacknowledged_ = false;
}

void Responder::queue_final_ack() {
  resources_.abandon();
  acknowledge_all();
}

void Responder::acknowledge_all() {
  if (unacknowledged_ && !reply_ && connection_.reliable()) reply_ = Syndrome::ack();
}

// Only a QP's own receive queue is flushed. An SRQ keeps its WQEs for its other QPs.
void Responder::flush() {
  drop_buffered();
  queue_final_ack();
  const auto complete = [this](RecvWqe& wqe, ibv_wc_status status) {
    if (ibv_wc* wc = receives_->complete(wqe, *cq_, connection_.number, status))
      wc->vendor_err = connection_.vendor_err;
  };
  if (wqe_ != nullptr)
    complete(*std::exchange(wqe_, nullptr), faulted_ ? fault_.receive_status : IBV_WC_WR_FLUSH_ERR);
  message_ = Message::none;
  if (receives_ == nullptr || receives_->shared()) return;
  while (RecvWqe* wqe = receives_->take()) complete(*wqe, IBV_WC_WR_FLUSH_ERR);
}

void Responder::reset() {
  if (wqe_ != nullptr) receives_->abandon(*std::exchange(wqe_, nullptr));
  if (receives_ != nullptr && !receives_->shared()) receives_->clear();
  resources_.reset(0);
  msn_ = 0;
  message_ = Message::none;
  reply_.reset();
  reordering_.reset();
  nak_sent_ = unacknowledged_ = faulted_ = has_out_of_order_ = echo_due_ = false;
}

}  // namespace rdmapmd::transport
