// The requester's receive side: responses and timeouts become completions and retransmissions. Linux's
// Soft-RoCE calls this the completer, and shows the rules in check_psn() and check_ack() (rxe_comp.c).
#include "transport/requester.h"

namespace rdmapmd::transport {
namespace {

using wire::Nak;
using wire::Operation;
using wire::Syndrome;

}  // namespace

void Requester::on_response(const wire::Packet& packet, Time now) {
  using enum LossRecovery::Mode;
  if (probed_first_ && is_false_first_ack(packet)) [[unlikely]]
    return connection_.stats.add(Stat::rx_drop_stale_response);
  const bool is_sack = packet.traits.operation == Operation::selective_acknowledge;
  if (is_sack) [[unlikely]]
    start_selective();
  if (has_recovery_ && !is_in(go_back_n)) [[unlikely]]
    return on_selective_response(packet, now);
  const wire::Psn psn = packet.bth().psn();
  const bool is_acknowledge = packet.traits.operation == Operation::acknowledge || is_sack;
  if (!window_.is_outstanding(psn)) [[unlikely]]
    return on_stale_response(packet, is_acknowledge, now);
  if (is_acknowledge)
    on_acknowledge(packet.extension<wire::Aeth>().syndrome(), psn, now);
  else
    on_rd_atomic_response(packet, now);
  // If this response has revealed a gap, selective recovery has just begun. It must see the response too, to
  // update the scoreboard and to buffer any data.
  if (is_in(offering)) [[unlikely]]
    on_selective_response(packet, now);
}

// Until Soft-RoCE has executed a request, it answers a probe with PSN 0xffffff, or with the last PSN of the
// QP's previous connection (duplicate_request() in rxe_resp.c). That PSN may be in our window, and must not
// complete a WQE. The MSN shows the mistake, since it counts the messages that have arrived.
[[gnu::noinline]] bool Requester::is_false_first_ack(const wire::Packet& packet) const {
  if (packet.traits.operation != Operation::acknowledge) return false;
  const wire::Psn psn = packet.bth().psn();
  const auto& aeth = packet.extension<wire::Aeth>();
  return aeth.syndrome().kind() == Syndrome::Kind::ack && aeth.msn() == 0 && window_.is_outstanding(psn) &&
         !queue_.empty() && psn + 1 - window_.oldest() >= packets_of(queue_[queue_.head()]);
}

// Two kinds of stale ACK are not counted as drops. A repeat of the latest ACK is the answer to a probe. With
// direct transfers, the requester often reads the responder's expected PSN before the ACK arrives.
[[gnu::noinline]] void Requester::on_stale_response(const wire::Packet& packet, bool is_acknowledge,
                                                    Time now) {
  if (take_cause_ack(packet)) return;
  const bool repeats = is_acknowledge && packet.bth().psn() + 1 == window_.oldest() &&
                       packet.extension<wire::Aeth>().syndrome().kind() == Syndrome::Kind::ack;
  if (!repeats && !(connection_.is_direct && is_acknowledge))
    connection_.stats.add(Stat::rx_drop_stale_response);
  if (repeats) heard_peer_ = true;
  const bool awaits_ack = timer_.mode() == TimerMode::ack || timer_.mode() == TimerMode::tail_probe;
  const bool shows_tail_loss =
      repeats && awaits_ack && timer_.has_probed() && !timer_.has_retried() && !window_.is_retransmitting();
  if (shows_tail_loss) on_gap(now);
}

// An ACK acknowledges every PSN up to and including its own. A NAK acknowledges those before its own.
void Requester::on_acknowledge(Syndrome syndrome, wire::Psn psn, Time now) {
  const bool is_ack = syndrome.kind() == Syndrome::Kind::ack;
  if (!acknowledge_before(is_ack ? psn + 1 : psn, now) || is_ack) return;
  if (syndrome.kind() == Syndrome::Kind::rnr) return on_rnr_nak(syndrome, now);
  if (syndrome == Syndrome::nak(Nak::sequence)) {
    connection_.stats.add(Stat::rx_sequence_naks);
    return on_gap(now);
  }
  connection_.stats.add(Stat::rx_fatal_naks);
  fail_on_nak(syndrome);
}

void Requester::on_rnr_nak(Syndrome syndrome, Time now) {
  connection_.stats.add(Stat::rx_rnr_naks);
  if (timer_.mode() == TimerMode::rnr) return;
  if (max_rnr_retries_ != wire::kInfiniteRnrRetry && rnr_retries_++ == max_rnr_retries_)
    return fail(IBV_WC_RNR_RETRY_EXC_ERR, Cause::no_receive, kFoundByPeer);
  go_back();
  window_.limit_to_one_packet();
  timer_.start_rnr(syndrome.rnr_delay(), now);
}

// A read or atomic response implicitly acknowledges the requests before it.
void Requester::on_rd_atomic_response(const wire::Packet& packet, Time now) {
  if (acknowledge_before(packet.bth().psn(), now)) {
    if (place_response(packet)) on_progress(now);
  } else if (!is_in(LossRecovery::Mode::offering)) {
    connection_.stats.add(Stat::rx_drop_out_of_sequence);
  }
}

// The payload is copied before its ICRC is known. If the ICRC is wrong, the retransmitted response overwrites
// the same bytes.
[[gnu::flatten]] bool Requester::place_middle_response(const wire::Packet& packet, Time now) {
  const wire::Psn psn = packet.bth().psn();
  if (has_recovery_ || failed_ || psn != window_.oldest() || !window_.is_outstanding(psn)) return false;
  SendWqe& wqe = queue_[queue_.head()];
  if (wqe.opcode != WqeOpcode::read || rest_of_request(wqe, psn) == 1) return false;
  uint8_t* to = connection_.keys.in_first_sge(connection_.pd, wqe.body<ibv_sge>(),
                                              (psn - wqe.first_psn) << connection_.mtu_log2, packet.size,
                                              IBV_ACCESS_LOCAL_WRITE);
  if (to == nullptr || !packet.try_copy_intact(to)) return false;
  release_budget(1);
  acknowledge_in_oldest_wqe(1);
  on_progress(now);
  return true;
}

// Takes the response to the oldest PSN. Returns false if that fails the WQE.
bool Requester::place_response(const wire::Packet& packet) {
  SendWqe& wqe = queue_[queue_.head()];
  const ibv_wc_status status = scatter_response(wqe, packet);
  if (status != IBV_WC_SUCCESS) {
    status == IBV_WC_LOC_PROT_ERR ? fail_on_lkey() : fail(status, Cause::bad_response);
    return false;
  }
  // A long read has several requests. acknowledge_in_oldest_wqe() decrements `rd_atomics_` only for the last,
  // so this does it for the others.
  if (packet.traits.last && window_.in_flight() != 0 &&
      window_.oldest() + 1 - wqe.first_psn != packets_of(wqe))
    --rd_atomics_;
  release_budget(1);
  acknowledge_in_oldest_wqe(1);
  return true;
}

// This does not check whether the opcode is a First or a Middle. A retried read begins in mid-message, and
// the responses to the original request are as good as those to the new one.
ibv_wc_status Requester::scatter_response(SendWqe& wqe, const wire::Packet& packet) const {
  const uint32_t offset = (window_.oldest() - wqe.first_psn) << connection_.mtu_log2;
  const auto scatter = [&](const void* data, uint32_t size) {
    const bool allowed = connection_.keys.scatter(connection_.pd, wqe.body<ibv_sge>(), offset,
                                                  static_cast<const uint8_t*>(data), size);
    return allowed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
  };

  if (packet.traits.operation == Operation::atomic_acknowledge) {
    if (wqe.opcode != WqeOpcode::compare_swap && wqe.opcode != WqeOpcode::fetch_add)
      return IBV_WC_BAD_RESP_ERR;
    const uint64_t original = packet.extension<wire::AtomicAck>().original;
    return scatter(&original, sizeof original);
  }
  if (wqe.opcode == WqeOpcode::atomic_write || wqe.opcode == WqeOpcode::flush)
    return packet.size == 0 ? IBV_WC_SUCCESS : IBV_WC_BAD_RESP_ERR;
  if (wqe.opcode != WqeOpcode::read || packet.traits.last != (rest_of_request(wqe, window_.oldest()) == 1) ||
      packet.size != std::min(connection_.mtu(), wqe.length - offset))
    return IBV_WC_BAD_RESP_ERR;
  return scatter(packet.payload, packet.size);
}

// Acknowledges every PSN before `psn`. Returns false if the QP fails, or if that would skip a read or an
// atomic. The latter is an implied NAK: its response was lost, so the request is sent again.
[[gnu::flatten]] bool Requester::acknowledge_before(wire::Psn psn, Time now) {
  const wire::Psn before = window_.oldest();
  while (window_.oldest() != psn && !failed_) {
    const uint32_t most = std::min(psn - window_.oldest(), window_.in_flight());
    std::ignore = window_.acknowledge(queue_.complete_unsignaled(most, connection_.mtu()));
    if (window_.oldest() == psn) break;
    const SendWqe& wqe = queue_[queue_.head()];
    if (wqe.is_rd_atomic()) break;
    const uint32_t left_in_wqe = packets_of(wqe) - (window_.oldest() - wqe.first_psn);
    acknowledge_in_oldest_wqe(std::min(psn - window_.oldest(), left_in_wqe));
  }
  if (window_.oldest() != before) on_progress(now);
  if (failed_) return false;
  if (window_.oldest() != psn) on_gap(now);
  return window_.oldest() == psn;
}

// Completes the WQE if these are its last packets.
void Requester::acknowledge_in_oldest_wqe(uint32_t packets) {
  // A response that overtakes the retransmission shows that the peer was only slow.
  if (window_.acknowledge(packets)) [[unlikely]]
    timer_.stop_early_retries();

  const SendWqe& wqe = queue_[queue_.head()];
  if (window_.oldest() - wqe.first_psn != packets_of(wqe)) return;
  if (next_wqe_ == queue_.head())
    ++next_wqe_;
  else if (wqe.is_rd_atomic())
    --rd_atomics_;
  if (!queue_.complete(IBV_WC_SUCCESS, connection_)) failed_ = overran_cq_ = true;
}

void Requester::on_progress(Time now) {
  rnr_retries_ = 0;
  stalled_ = heard_peer_ = probed_first_ = false;
  has_progressed_ = true;
  if (connection_.is_direct) refused_ = false;
  window_.on_progress();
  // The answer to a tail probe may acknowledge all but the lost packets, so another tail probe is allowed.
  const bool was_probed = timer_.has_probed() && !connection_.is_lossless();
  timer_.on_progress();
  if (has_recovery_) [[unlikely]]
    on_recovery_progress();
  if (window_.in_flight() == 0) return timer_.stop();
  if (was_probed) [[unlikely]]
    return window_.is_response_due() ? timer_.start(true, now) : start_timer(false, now);
  start_timer(window_.is_response_due(), now);
}

// A PSN sequence error NAK or an implied NAK has shown that a packet was lost.
[[gnu::noinline]] void Requester::on_gap(Time now) {
  heard_peer_ = true;
  if (window_.is_gap_handled() || timer_.mode() == TimerMode::rnr) return;
  // The responder also NAKs a Reference that it cannot read. That is not packet loss, and costs no retry.
  if (!sent_reference_) expect_losses();
  if (!offer_at_gap(now)) retry_after_gap();
}

void Requester::retry_after_gap() {
  if (sent_reference_ || timer_.count_retry())
    go_back();
  else
    fail_on_retries();
  window_.mark_gap_handled();
}

void Requester::on_deadline(Time now) {
  release_budget(budget_used_);
  switch (timer_.mode()) {
    case TimerMode::tail_probe: timer_.count_early_retry(); [[fallthrough]];
    case TimerMode::probe: return timer_.on_probe_timeout();
    case TimerMode::early_retry:
      timer_.count_early_retry();
      if (is_in(LossRecovery::Mode::selective)) return on_probe_timeout(now);
      connection_.stats.add(Stat::early_retries);
      on_timeout_of_lossy_link();
      go_back();
      return window_.limit_to_one_packet();
    case TimerMode::ack: return on_ack_timeout(now);
    case TimerMode::rnr:
    case TimerMode::off: stalled_ = false; return timer_.stop();
  }
}

// A peer process that is paused will still read what was sent, so its silence costs no retry. The link can
// tell that a peer is paused only from the second timeout on, so a peer that seems to be running gets one
// retry even if retry_cnt is 0.
void Requester::on_ack_timeout(Time now) {
  using enum Router::PeerState;
  const bool oldest_names_srq = connection_.is_xrc() && !queue_.empty() && !queue_[queue_.head()].is_local();
  const uint32_t srq = oldest_names_srq ? queue_.srq_of(queue_.head()) : srq_;
  const Router::PeerState peer =
      connection_.route != nullptr ? queue_.state_of_peer(*connection_.route, srq) : unknown;
  if (peer == paused) return timer_.extend(now);
  connection_.stats.add(Stat::ack_timeouts);
  timer_.set_peer_exited(peer == exited);
  window_.limit_to_one_packet();
  const bool always_allowed = peer == running && !timer_.has_retried();
  if (!timer_.count_retry() && !always_allowed) {
    if (connection_.route == nullptr || queue_.empty()) return fail_on_retries();
    const Cause known = queue_.on_retries_exceeded(*connection_.route,
                                                   std::min(queue_[queue_.head()].length, connection_.mtu()));
    return fail_on_retries(peer == exited ? Cause::peer_exited : known);
  }
  // A probe goes with the last retry of a large packet. If only the probe is answered, an MTU on the path is
  // too small. That changes only the cause that is reported.
  heard_peer_ = false;
  probes_mtu_ = timer_.is_last_retry() && oldest_is_large() && !connection_.is_lossless();
  if (probes_mtu_) timer_.set_probe_due(true);
  on_timeout_of_lossy_link();
  go_back();
}

// Go-back-N: sends everything again from the oldest unacknowledged PSN, as req_retry() does in Linux's
// rxe_req.c. The timer starts again only with the first packet, which may have to wait its turn on a busy
// link.
void Requester::go_back() {
  window_.go_back();
  release_budget(budget_used_);
  next_wqe_ = queue_.head();
  rd_atomics_ = 0;
  stalled_ = recalled_ = sent_reference_ = false;
  if (has_recovery_) on_recovery_go_back();
  timer_.stop();
}

void Requester::flush() {
  while (!queue_.empty()) queue_.complete(IBV_WC_WR_FLUSH_ERR, connection_);
  next_wqe_ = queue_.tail();
  failed_ = true;
  awaits_budget_ = false;
  release_budget(budget_used_);
  end_recovery();
  timer_.set_probe_due(false);
  timer_.stop();
}

void Requester::reset() {
  queue_.clear();
  window_.reset();
  release_budget(budget_used_);
  timer_.reset();
  end_recovery();
  next_wqe_ = queue_.head();
  rd_atomics_ = rnr_retries_ = 0;
  stalled_ = paused_ = failed_ = overran_cq_ = awaits_budget_ = false;
  recalled_ = refused_ = wrote_part_ = sent_reference_ = heard_peer_ = probes_mtu_ = false;
  has_progressed_ = probed_first_ = false;
}

}  // namespace rdmapmd::transport
