// How a connection ends.
#include "cxgb4/connection.h"

#include "cxgb4/endpoint.h"
#include "cxgb4/qp.h"

namespace rdmapmd::cxgb4 {

namespace {

constexpr std::chrono::seconds kClosingPatience(60);

// The card only warns that the peer is slow to answer.
bool is_advice(uint8_t status) { return status >= 0x23 && status <= 0x25; }

}  // namespace

void Connection::on_message(const Message& message) {
  if (const int error = try_quietly([&] { take(message); }); error != 0) abort(error);
}

void Connection::take(const Message& message) {
  constexpr size_t kDataAt = 16;
  switch (message.kind) {
    case Message::open_failed: return is_advice(message.bytes[7]) ? void() : on_open_failed(message);
    case Message::opened:
    case Message::accepted: on_established(message); break;
    case Message::data: on_data(message.part(kDataAt, message.at<Be16>(6))); break;
    case Message::firmware:
      if (rdma_ == Rdma::starting)
        on_rdma_started(message.bytes[14]);
      else if (rdma_ == Rdma::stopping)
        rdma_ = Rdma::stopped;
      break;
    case Message::terminated: owner_.group.stats.add(Stat::rx_terminates); return abort(ECONNABORTED);
    case Message::peer_closed: peer_closed_ = true; return close();
    case Message::closed:
      if (close_ == Step::sent) close_ = Step::done;
      break;
    case Message::aborted:
    case Message::aborted_by_peer: on_abort(message); break;
    case Message::state: on_state(message); break;
    default: return;
  }
  advance();
}

void Connection::on_abort(const Message& message) {
  constexpr uint8_t kReset = 0x14;
  const uint8_t status = message.bytes[7];
  if (message.kind == Message::aborted_by_peer && is_advice(status)) return;
  if (const uint32_t held = message.at<Be32>(4) >> 8; held != 0) held_ = held;
  if (message.kind == Message::aborted) {
    if (abort_ == Step::sent) abort_ = Step::done;
    return;
  }
  peer_aborted_ = owes_abort_reply_ = true;
  if (cause_ == 0) cause_ = status == kReset ? ECONNRESET : ETIMEDOUT;
}

// While an FPDU is on its way through the card the index is not settled, so the state is read once more.
void Connection::on_state(const Message& message) {
  constexpr size_t kReceiveIndexAt = 8 + 4, kFlagsAt = 8 + 116;
  if (std::exchange(awaits_round_trip_, false)) return;
  const bool is_unsettled = (message.at<Be64>(kFlagsAt) >> 49 & 1) != 0;
  if (is_unsettled && !std::exchange(has_read_state_, true)) return offload_.read_state(*tid_);
  if (held_ == 0) held_ = message.at<Be32>(kReceiveIndexAt) & 0x3ffffff;
  state_read_ = Step::done;
}

void Connection::close() {
  if (phase_ < Phase::exchanging) return abort();
  if (close_ == Step::none && phase_ != Phase::finished) {
    close_ = Step::wanted;
    wait_at_most(kClosingPatience);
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

// Takes the next step towards the end that does not wait for the card.
void Connection::advance() {
  const bool dies = is_aborting();
  if (phase_ == Phase::finished || !is_ending()) return;
  if (qp_ != nullptr) qp_->on_stopping();
  if (phase_ == Phase::routing) return report_end(cause_), finish();
  // An attempt cannot be called back, so it runs its course without anyone.
  if (!tid_) return report_end(cause_);
  describe();
  if (!dies && rdma_ == Rdma::on) offload_.stop_rdma(*tid_), rdma_ = Rdma::stopping;
  if (!dies && (rdma_ == Rdma::starting || rdma_ == Rdma::stopping)) return;
  if (!learn_held_receive()) return;
  if (std::exchange(owes_abort_reply_, false)) answer_abort();
  if (abort_ == Step::wanted && !peer_aborted_) offload_.abort(*tid_), abort_ = Step::sent;
  if (abort_ == Step::sent) return;
  let_go_of_qp();
  if (!dies && close_ == Step::wanted) offload_.close(*tid_), close_ = Step::sent;
  if (dies || peer_closed_) report_end(cause_);
  if (!awaits_round_trip_ && (dies || (peer_closed_ && close_ == Step::done))) finish();
}

// The tid's release takes another queue, and would overtake the answer if it did not wait for a round trip.
void Connection::answer_abort() {
  offload_.answer_abort(*tid_);
  offload_.read_state(*tid_);
  awaits_round_trip_ = true;
}

// An abort may fail to name the receive that the QP holds, and a close never does. True once that is known.
bool Connection::learn_held_receive() {
  if (state_read_ == Step::none && qp_ != nullptr && qp_->srq != nullptr && rdma_ != Rdma::off &&
      held_ == 0) {
    offload_.read_state(*tid_);
    state_read_ = Step::sent;
  }
  return state_read_ != Step::sent;
}

void Connection::let_go_of_qp() {
  if (qp_ != nullptr) std::exchange(qp_, nullptr)->on_stopped(held_);
}

void Connection::report_end(int cause) {
  let_go_of_qp();
  if (endpoint_ != nullptr) endpoint_->on_ended(cause);
}

void Connection::finish() {
  if (attempt_) owner_.by_attempt.erase(static_cast<uint32_t>(attempt_->start()));
  if (tid_) owner_.by_tid.erase(*tid_), offload_.release(*tid_);
  phase_ = Phase::finished;
  half_open_.reset();
  attempt_.reset();
  route_.reset();
  port_.reset();
  in_backlog.reset();
  unlink();
  wait_at_most(endpoint_ != nullptr ? time_wait : Time(0));
}

void Connection::forget_endpoint() {
  endpoint_ = nullptr;
  close();
}

void Connection::wait_at_most(Time patience) { owner_.set_timer(*this, owner_.group.clock.now() + patience); }

void Connection::on_deadline() {
  owner_.set_timer(*this, Time::max());
  if (phase_ != Phase::finished) return abort(ETIMEDOUT);
  if (endpoint_ != nullptr) std::exchange(endpoint_, nullptr)->on_time_wait_over();
}

void Connection::on_device_failure() {
  if (phase_ == Phase::finished) return;
  report_end(EIO);
  finish();
}

}  // namespace rdmapmd::cxgb4
