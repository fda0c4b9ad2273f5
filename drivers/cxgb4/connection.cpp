// The dispatch of a connection's CPL messages, and its teardown: close, abort and TERMINATE.
#include "cxgb4/connection.h"

#include "cxgb4/endpoint.h"
#include "cxgb4/qp.h"

namespace rdmapmd::cxgb4 {

namespace {

constexpr std::chrono::seconds kCloseTimeout(60);

// Negative advice only warns that the peer is slow to answer (Linux: cxgb_is_neg_adv).
bool is_negative_advice(uint8_t status) {
  return status >= CPL_ERR_RTX_NEG_ADVICE && status <= CPL_ERR_KEEPALV_NEG_ADVICE;
}

}  // namespace

void Connection::on_message(const Message& message) {
  if (const int error = try_quietly([&] { dispatch(message); }); error != 0) abort(error);
}

void Connection::dispatch(const Message& message) {
  constexpr size_t kDataAt = 16;
  switch (message.opcode) {
    case CPL_ACT_OPEN_RPL: return is_negative_advice(message.bytes[7]) ? void() : on_act_open_rpl(message);
    case CPL_ACT_ESTABLISH:
    case CPL_PASS_ESTABLISH: on_established(message); break;
    case CPL_RX_DATA: on_data(message.slice(kDataAt, message.field<Be16, 6>())); break;
    case CPL_FW6_MSG:
      if (rdma_ == Rdma::starting)
        on_rdma_started(message.bytes[14]);
      else if (rdma_ == Rdma::stopping)
        rdma_ = Rdma::stopped;
      break;
    case CPL_RDMA_TERMINATE: owner_.group.stats.add(Stat::rx_terminates); return abort(ECONNABORTED);
    case CPL_PEER_CLOSE: peer_closed_ = true; return close();
    case CPL_CLOSE_CON_RPL:
      if (close_ == Step::sent) close_ = Step::done;
      break;
    case CPL_ABORT_RPL_RSS:
    case CPL_ABORT_REQ_RSS: on_abort(message); break;
    case CPL_GET_TCB_RPL: on_tcb(message); break;
    default: return;
  }
  advance();
}

// Both abort messages can carry the SRQ index above their status (Linux: peer_abort).
void Connection::on_abort(const Message& message) {
  const uint8_t status = message.bytes[7];
  if (message.opcode == CPL_ABORT_REQ_RSS && is_negative_advice(status)) return;
  if (const uint32_t srq_index = message.field<Be32, 4>() >> 8; srq_index != 0) srq_index_ = srq_index;
  if (message.opcode == CPL_ABORT_RPL_RSS) {
    if (abort_ == Step::sent) abort_ = Step::done;
    return;
  }
  peer_aborted_ = owes_abort_rpl_ = true;
  if (cause_ == 0) cause_ = status == CPL_ERR_CONN_RESET ? ECONNRESET : ETIMEDOUT;
}

// The TCB's RQ_START field is the SRQ index. It is not settled while the flag RX_PDU_OUT shows an FPDU on its
// way through the card, so the TCB is then read once more (Linux: read_tcb_rpl).
void Connection::on_tcb(const Message& message) {
  constexpr size_t kTcbRqStartAt = 8 + 4, kTcbFlagsAt = 8 + 116;
  if (std::exchange(awaits_round_trip_, false)) return;
  const bool rx_pdu_out = (message.at<Be64>(kTcbFlagsAt) >> 49 & 1) != 0;
  if (rx_pdu_out && !std::exchange(has_reread_tcb_, true)) return offload_.get_tcb(*tid_);
  if (srq_index_ == 0) srq_index_ = message.at<Be32>(kTcbRqStartAt) & 0x3ffffff;
  get_tcb_ = Step::done;
}

void Connection::close() {
  if (state_ < State::mpa_wait) return abort();
  if (close_ == Step::none && state_ != State::dead) {
    close_ = Step::wanted;
    start_timer(kCloseTimeout);
  }
  advance();
}

void Connection::terminate(std::array<uint8_t, 2> reason) {
  if (rdma_ == Rdma::on && !is_aborting()) {
    offload_.terminate(*tid_, reason);
    owner_.group.stats.add(Stat::tx_terminates);
  }
  if (cause_ == 0) cause_ = ECONNABORTED;
  close();
}

void Connection::abort(int cause) {
  if (cause_ == 0) cause_ = cause;
  if (abort_ == Step::none) abort_ = Step::wanted;
  advance();
}

// Takes every step of the teardown that need not wait for the card. Each reply of the card calls it again.
void Connection::advance() {
  const bool aborting = is_aborting();
  if (state_ == State::dead || !is_ending()) return;
  if (qp_ != nullptr) qp_->on_stopping();
  if (state_ == State::resolving) return report_end(cause_), finish();
  // An active open cannot be cancelled. The endpoint is told now, and the teardown resumes when the open
  // ends.
  if (!tid_) return report_end(cause_);
  send_flowc();
  if (!aborting && rdma_ == Rdma::on) offload_.ri_fini(*tid_), rdma_ = Rdma::stopping;
  if (!aborting && (rdma_ == Rdma::starting || rdma_ == Rdma::stopping)) return;
  if (!find_srq_index()) return;
  if (std::exchange(owes_abort_rpl_, false)) send_abort_rpl();
  if (abort_ == Step::wanted && !peer_aborted_) offload_.abort(*tid_), abort_ = Step::sent;
  if (abort_ == Step::sent) return;
  release_qp();
  if (!aborting && close_ == Step::wanted) offload_.close(*tid_), close_ = Step::sent;
  if (aborting || peer_closed_) report_end(cause_);
  if (!awaits_round_trip_ && (aborting || (peer_closed_ && close_ == Step::done))) finish();
}

// CPL_TID_RELEASE goes on the control queue, and could overtake this reply on the offload queue. So the
// release waits for the round trip of a CPL_GET_TCB.
void Connection::send_abort_rpl() {
  offload_.send_abort_rpl(*tid_);
  offload_.get_tcb(*tid_);
  awaits_round_trip_ = true;
}

// An abort may omit the index of the SRQ receive that the QP holds, and a close always does, so it is read
// from the TCB. Returns false while that read is outstanding.
bool Connection::find_srq_index() {
  if (get_tcb_ == Step::none && qp_ != nullptr && qp_->srq != nullptr && rdma_ != Rdma::off &&
      srq_index_ == 0) {
    offload_.get_tcb(*tid_);
    get_tcb_ = Step::sent;
  }
  return get_tcb_ != Step::sent;
}

void Connection::release_qp() {
  if (qp_ != nullptr) std::exchange(qp_, nullptr)->on_stopped(srq_index_);
}

void Connection::report_end(int cause) {
  release_qp();
  if (endpoint_ != nullptr) endpoint_->on_ended(cause);
}

void Connection::finish() {
  if (atid_) owner_.by_atid.erase(static_cast<uint32_t>(atid_->start()));
  if (tid_) owner_.by_tid.erase(*tid_), offload_.release_tid(*tid_);
  owner_.group.adapter.hca.free_ird += std::exchange(ird_taken_, 0);
  state_ = State::dead;
  half_open_.reset();
  atid_.reset();
  l2t_.reset();
  port_.reset();
  in_backlog.reset();
  unlink();
  start_timer(endpoint_ != nullptr ? time_wait : Time(0));
}

void Connection::forget_endpoint() {
  endpoint_ = nullptr;
  close();
}

void Connection::start_timer(Time timeout) { owner_.set_timer(*this, owner_.group.clock.now() + timeout); }

void Connection::on_deadline() {
  owner_.set_timer(*this, Time::max());
  if (state_ != State::dead) return abort(ETIMEDOUT);
  if (endpoint_ != nullptr) std::exchange(endpoint_, nullptr)->on_time_wait_over();
}

void Connection::on_device_failure() {
  if (state_ == State::dead) return;
  report_end(EIO);
  finish();
}

}  // namespace rdmapmd::cxgb4
