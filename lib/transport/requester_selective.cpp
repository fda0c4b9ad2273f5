// The requester's selective retransmission and congestion window, which a QP gets at its first loss.
//
// At that loss it sends an offer: an ACK probe whose rkey is Sack::kProbeKey, which is safe because no
// responder checks the rkey of a probe. A standard peer repeats its ACK, and the requester goes back N. Our
// responder answers with a SACK, and from then on reports each gap with one. The requester then sends only
// what is missing.
//
// The responder sends only as many of a read's responses as the request's span (see wire::Bth) asks for, and
// further requests ask for the rest. So one window, at the requester, governs the data of both directions.
#include "transport/requester.h"

namespace rdmapmd::transport {

using wire::Operation;
using wire::Syndrome;
using Mode = LossRecovery::Mode;

// Starting.

// Returns false if the link loses nothing, or if memory is short.
bool Requester::start_recovery() {
  if (!recovery_ && !connection_.is_lossless())
    recovery_.reset(new (std::nothrow) LossRecovery(connection_.shared->reorder_pool, window_.oldest()));
  return has_recovery_ = recovery_ != nullptr;
}

// Returns true if the requester now waits for the answer to an offer. Otherwise it must go back N.
bool Requester::offer_at_gap(Time now) {
  if (!start_recovery()) return false;
  LossRecovery& recovery = *recovery_;
  if (recovery.offers_left != 0) {
    --recovery.offers_left;
    recovery.probe_due = repair_due_ = true;
    if (fill_scoreboard()) {
      recovery.mode = Mode::offering;
      start_timer(true, now);
      return true;
    }
  }
  cut_window();
  return false;
}

// The peer may be gone, so the offer is put off until the peer acknowledges something.
void Requester::on_timeout_of_lossy_link() {
  if (!start_recovery()) return;
  recovery_->offers_after_progress = true;
  cut_window();
}

// Returns false if more is in flight than the scoreboard holds.
bool Requester::fill_scoreboard() {
  if (window_.in_flight() > SendWindow::kSize) return false;
  Scoreboard& scoreboard = recovery_->scoreboard;
  scoreboard.clear(window_.oldest());
  for (wire::Psn psn = window_.oldest(); psn != window_.next(); psn += 1)
    scoreboard.on_sent(1, queue_[index_of(psn)].is_rd_atomic(), false);
  return true;
}

void Requester::cut_window() {
  recovery_->window.cut(recovery_->scoreboard.last_sent());
  connection_.stats.add(Stat::window_cuts);
  update_window();
}

// With selective retransmission, sending resumes only when the window has room for half its size or for a
// full batch. That lets a link send bursts. Without it, a QP with a large window would send so evenly that a
// full queue dropped only the packets of other QPs.
void Requester::update_window() {
  const LossRecovery& recovery = *recovery_;
  const uint32_t packets = recovery.window.packets(), in_flight = window_.in_flight();
  const uint32_t limit = packets + recovery.scoreboard.out_of_pipe();
  if (recovery.mode == Mode::go_back_n) return window_.set_limit(packets);
  const bool is_open =
      recovery.mode != Mode::offering && limit >= in_flight + std::min(packets / 2, Batch::kCapacity);
  window_.set_limit(is_open ? limit : 0);
}

void Requester::on_recovery_go_back() {
  LossRecovery& recovery = *recovery_;
  if (recovery.mode == Mode::offering) recovery.mode = Mode::go_back_n;
  recovery.scoreboard.clear(window_.oldest());
  recovery.responses.clear();
  recovery.rtt.cancel();
  update_window();
}

// Sending.

// Returns the WQE to which a PSN in flight belongs.
uint32_t Requester::index_of(wire::Psn psn) const {
  const wire::Psn base = queue_[queue_.head()].first_psn;
  const uint32_t begun = std::min(next_wqe_ + 1 - queue_.head(), queue_.tail() - queue_.head());
  uint32_t first = 0;
  for (uint32_t end = begun; end - first > 1;) {
    const uint32_t middle = (first + end) / 2;
    const uint32_t start = queue_[queue_.head() + middle].first_psn - base;
    (start <= psn - base ? first : end) = middle;
  }
  return queue_.head() + first;
}

// Sends what send_next() would, with the AckReq that a small window needs, and records it in the scoreboard.
[[gnu::noinline, gnu::flatten]] void Requester::send_next_in_recovery(Batch& batch, Time now) {
  LossRecovery& recovery = *recovery_;
  SendWqe& wqe = queue_[next_wqe_];
  const wire::Psn psn = window_.next();
  const bool is_selective = recovery.mode == Mode::selective, is_retransmission = window_.is_retransmitting();
  const uint32_t ack_interval = std::bit_floor(std::max(recovery.window.packets() / 4, 1U));
  uint32_t span = UINT32_MAX;
  stalled_ = !may_send(wqe);
  if (!stalled_ && is_selective && wqe.is_rd_atomic()) {
    const uint32_t wanted = std::min(rest_of_request(wqe, psn), wire::Bth::kMaxSpan);
    span = std::min(wanted, window_.room());
    stalled_ = span < std::min(wanted, ack_interval) && window_.in_flight() != 0;
  }
  if (stalled_) return;
  if (!(wqe.is_rd_atomic() ? send_rd_atomic(wqe, span, batch, now) : send(wqe, batch, now)))
    return on_protection_error();
  if (window_.next() == psn) return;

  wire::Bth& bth = batch.last().bth;
  if (((psn.value() + 1) & (ack_interval - 1)) == 0 || window_.is_full()) {
    bth.ack_and_psn = bth.ack_and_psn | wire::Bth::kAckRequest;
    window_.on_ack_requested();
    if (timer_.mode() == TimerMode::probe) start_timer(true, now);
  }
  if (!is_selective) return;
  if (wqe.is_rd_atomic()) recovery.requested_end = psn + rest_of_request(wqe, psn);
  bth.set_span(window_.next() - psn);
  recovery.scoreboard.on_sent(window_.next() - psn, wqe.is_rd_atomic(), is_retransmission);
  if (bth.ack_requested() && !is_retransmission && !recovery.rtt.is_timing())
    recovery.rtt.start(recovery.scoreboard.last_sent(), now);
}

// Finds the losses, retransmits as many as the window allows, and follows them with a probe.
[[gnu::noinline]] void Requester::repair(Batch& batch, Time now) {
  LossRecovery& recovery = *recovery_;
  Scoreboard& scoreboard = recovery.scoreboard;
  const uint32_t last_srq = srq_;
  if (recovery.mode == Mode::selective) {
    const Scoreboard::Losses losses = scoreboard.detect_losses(recovery.window.last_before_cut());
    if (recovery.window.on_losses(losses, recovery.rtt, scoreboard.last_sent()))
      connection_.stats.add(Stat::window_cuts);
    while (!batch.full() && retransmit(batch)) recovery.probe_due = true;
    update_window();
    stalled_ = failed_;
  }
  repair_due_ = batch.full() && !failed_;
  if (!batch.full() && !failed_ && std::exchange(recovery.probe_due, false)) {
    if (connection_.is_xrc() && window_.in_flight() != 0) srq_ = queue_.srq_of(queue_.head());
    add_probe(batch, now, true);
    if (timer_.mode() == TimerMode::probe) start_timer(true, now);
  }
  srq_ = last_srq;
}

// Sends the first lost packet again, or asks for the first lost responses. The oldest PSN is sent even if the
// congestion window is full, because nothing can complete without it.
bool Requester::retransmit(Batch& batch) {
  Scoreboard& scoreboard = recovery_->scoreboard;
  auto run = scoreboard.first_lost();
  const uint32_t room =
      recovery_->window.packets() - std::min(scoreboard.pipe(), recovery_->window.packets());
  if (!run || (room == 0 && run->first != window_.oldest())) return false;
  const uint32_t index = index_of(run->first);
  SendWqe& wqe = queue_[index];
  const uint32_t offset = (run->first - wqe.first_psn) << connection_.mtu_log2;
  if (connection_.is_xrc()) srq_ = queue_.srq_of(index);
  run->packets = wqe.is_rd_atomic() ? std::min({run->packets, rest_of_request(wqe, run->first),
                                                std::max(room, 1U), wire::Bth::kMaxSpan})
                                    : 1;
  const bool added =
      wqe.is_rd_atomic()
          ? add_rd_atomic(wqe, run->first, batch)
          : add_data(wqe, offset, std::min(connection_.mtu(), wqe.length - offset), true, batch) != nullptr;
  if (!added) {
    if (index == queue_.head()) fail_on_lkey();
    return false;
  }
  wire::TxPacket& packet = batch.last();
  packet.bth.ack_and_psn = run->first.value() | wire::Bth::kAckRequest;
  packet.bth.set_span(run->packets);
  packet.retransmitted = !wqe.is_rd_atomic();
  scoreboard.on_retransmitted(*run);
  connection_.stats.add(Stat::tx_retransmits);
  return true;
}

// Returns the RETH of a probe that asks for a SACK.
wire::Reth Requester::selective_probe(Time now) {
  const Scoreboard::Serial serial = recovery_->scoreboard.on_probe_sent();
  if (!recovery_->rtt.is_timing()) recovery_->rtt.start(serial, now);
  return {serial, wire::Sack::kProbeKey, 0};
}

// This timeout sends only a probe, so a peer that is merely slow causes no retransmission.
void Requester::on_probe_timeout(Time now) {
  recovery_->rtt.cancel();
  recovery_->probe_due = repair_due_ = true;
  start_timer(true, now);
}

// Responses.

// Enters selective mode at the first SACK, which shows that the peer supports it.
void Requester::start_selective() {
  if (!start_recovery() || recovery_->mode == Mode::selective) return;
  const bool has_scoreboard = recovery_->mode == Mode::offering || fill_scoreboard();
  if (!has_scoreboard) go_back();
  recovery_->mode = Mode::selective;
}

[[gnu::noinline, gnu::flatten]] void Requester::on_selective_response(const wire::Packet& packet, Time now) {
  LossRecovery& recovery = *recovery_;
  Scoreboard& scoreboard = recovery.scoreboard;
  const Operation operation = packet.traits.operation;
  const bool is_data = operation != Operation::acknowledge && operation != Operation::selective_acknowledge;
  const Syndrome syndrome = is_data ? Syndrome::ack() : packet.extension<wire::Aeth>().syndrome();
  const bool is_nak = syndrome.kind() != Syndrome::Kind::ack;
  const wire::Psn psn = packet.bth().psn();
  wire::Psn end = is_nak ? psn : psn + 1;
  const bool ends_long_read = !is_data && end == recovery.requested_end && window_.is_unsent_end(end);
  if (ends_long_read) end = window_.first_unsent();

  if (recovery.mode == Mode::offering && !is_data && !is_nak && end == scoreboard.executed_end())
    return retry_after_refused_offer();
  if (!window_.is_outstanding(psn) && !ends_long_read && (is_data || is_nak || end != window_.oldest())) {
    if (is_data) scoreboard.on_duplicate();
    if (!take_cause_ack(packet)) connection_.stats.add(Stat::rx_drop_stale_response);
    return;
  }

  const wire::Psn before = window_.oldest();
  heard_peer_ = true;
  scoreboard.on_executed(end);
  complete_in_order();
  if (is_data && !failed_) take_response(packet);
  if (operation == Operation::selective_acknowledge) take_sack(packet);
  scoreboard.retire(window_.oldest());
  recovery.rtt.on_arrival(scoreboard.last_arrived(), is_data, now);
  recovery.window.on_delivered(scoreboard.take_deliveries());
  if (recovery.mode == Mode::selective) timer_.set_early_retry(recovery.rtt.probe_timeout());
  if (window_.oldest() != before) on_progress(now);
  update_window();
  stalled_ = failed_;
  if (failed_) return;
  repair_due_ |= recovery.mode == Mode::selective && scoreboard.needs_repair();
  if (is_nak) on_selective_nak(syndrome, psn, now);
}

// An RNR NAK or a fatal NAK is dropped while earlier reads have not completed. Its request is sent again
// later, and gets the NAK again.
void Requester::on_selective_nak(Syndrome syndrome, wire::Psn psn, Time now) {
  if (syndrome == Syndrome::nak(wire::Nak::sequence)) {
    if (recovery_->mode == Mode::offering) return;
    connection_.stats.add(Stat::rx_sequence_naks);
    recovery_->probe_due = repair_due_ = true;
  } else if (psn == window_.oldest()) {
    on_acknowledge(syndrome, psn, now);
  } else {
    connection_.stats.add(Stat::rx_drop_out_of_sequence);
  }
}

// The peer has answered the offer with a plain duplicate ACK, so the requester goes back N.
void Requester::retry_after_refused_offer() {
  cut_window();
  retry_after_gap();
}

void Requester::take_sack(const wire::Packet& packet) {
  LossRecovery& recovery = *recovery_;
  const auto& sack = packet.extension<wire::Sack>();
  connection_.stats.add(Stat::rx_sacks);
  if (std::exchange(recovery.peer_duplicates, sack.duplicates) != sack.duplicates)
    recovery.scoreboard.on_duplicate();
  const wire::Psn first = packet.bth().psn() + 1;
  for (uint32_t byte = 0; byte < std::min<uint32_t>(packet.size, sizeof(wire::Sack::Bitmap)); ++byte)
    for (unsigned bits = packet.payload[byte]; bits != 0; bits &= bits - 1)
      recovery.scoreboard.on_buffered(first + (8 * byte + static_cast<uint32_t>(std::countr_zero(bits))));
  recovery.scoreboard.on_echo(sack.echo);
}

// Places a read or atomic response, or buffers it until the earlier ones have arrived.
void Requester::take_response(const wire::Packet& packet) {
  LossRecovery& recovery = *recovery_;
  const wire::Psn psn = packet.bth().psn();
  if (psn == window_.oldest()) {
    if (place_response(packet)) complete_in_order();
  } else if (!window_.is_outstanding(psn) || !recovery.scoreboard.contains(psn)) {
    connection_.stats.add(Stat::rx_drop_out_of_sequence);
  } else {
    wire::Packet checked = packet;
    checked.icrc = nullptr;
    const Stat outcome = recovery.responses.add(checked);
    connection_.stats.add(outcome);
    if (outcome == Stat::rx_kept_early) recovery.scoreboard.on_response(psn);
    if (outcome == Stat::rx_drop_duplicate) recovery.scoreboard.on_duplicate();
  }
}

// Acknowledges the sends and writes that the responder has executed, and places the buffered responses that
// are now in order.
void Requester::complete_in_order() {
  ReorderBuffer& responses = recovery_->responses;
  const wire::Psn end = recovery_->scoreboard.executed_end();
  while (window_.is_outstanding(end - 1) && !failed_) {
    const SendWqe& wqe = queue_[queue_.head()];
    const wire::Psn oldest = window_.oldest();
    while (!responses.empty() && responses.front().bth.psn().precedes(oldest)) responses.pop_front();
    if (!responses.empty() && responses.front().bth.psn() == oldest) {
      place_response(responses.front().packet());
      responses.pop_front();
    } else if (wqe.is_rd_atomic()) {
      return;
    } else {
      acknowledge_in_oldest_wqe(std::min(end - oldest, packets_of(wqe) - (oldest - wqe.first_psn)));
    }
  }
}

// Runs after each response that acknowledges anything.
[[gnu::noinline]] void Requester::on_recovery_progress() {
  LossRecovery& recovery = *recovery_;
  if (recovery.mode == Mode::offering && window_.in_flight() == 0) recovery.mode = Mode::go_back_n;
  if (recovery.mode != Mode::go_back_n) return;
  // In go-back-N every loss cuts the window. Deliveries count double, so that it grows back twice as fast.
  recovery.window.on_delivered(2 * (window_.oldest() - recovery.scoreboard.executed_end()));
  recovery.scoreboard.clear(window_.oldest());
  update_window();
  if (!std::exchange(recovery.offers_after_progress, false) || recovery.offers_left == 0) return;
  --recovery.offers_left;
  recovery.probe_due = repair_due_ = true;
}

}  // namespace rdmapmd::transport
