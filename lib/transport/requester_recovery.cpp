// The requester's way in: responses and timeouts into completions and retries.
#include "transport/requester.h"

namespace rdmapmd::transport {
namespace {

using namespace std::chrono_literals;
using wire::Nak;
using wire::Operation;
using wire::Syndrome;

constexpr uint8_t kRetryForEver = 7;  // for RNR only
constexpr Time kTimeoutUnit = 4096ns;
constexpr Time kMaxProbeDelay = 16ms;
constexpr Time kFirstEarlyRetry = 1ms;
constexpr Time kShortestPauseCheck = 1ms;
// InfiniBand lets the timer take up to four times the QP's timeout, which leaves room to back off.
constexpr uint8_t kMaxBackOffLog2 = 2;

ibv_wc_status status_of(Nak cause) {
  switch (cause) {
    case Nak::invalid_request: return IBV_WC_REM_INV_REQ_ERR;
    case Nak::remote_access: return IBV_WC_REM_ACCESS_ERR;
    case Nak::remote_operation: return IBV_WC_REM_OP_ERR;
    default: return IBV_WC_BAD_RESP_ERR;
  }
}

}  // namespace

void Requester::on_response(const wire::Packet& packet, Time now) {
  const wire::Psn psn = packet.bth().psn();
  if (psn - unacknowledged_ >= unsent_ - unacknowledged_)
    return connection_.stats.add(Stat::rx_drop_stale_response);
  if (packet.traits.operation == Operation::acknowledge)
    on_acknowledge(packet.extension<wire::Aeth>().syndrome(), psn, now);
  else
    on_fetched(packet, now);
}

// An ACK covers its own sequence number. A NAK covers those before it.
void Requester::on_acknowledge(Syndrome syndrome, wire::Psn psn, Time now) {
  const bool positive = syndrome.kind() == Syndrome::Kind::ack;
  if (!acknowledge_before(positive ? psn + 1 : psn, now) || positive) return;
  if (syndrome.kind() == Syndrome::Kind::rnr) return on_rnr(syndrome, now);
  if (syndrome == Syndrome::nak(Nak::sequence)) {
    connection_.stats.add(Stat::rx_sequence_naks);
    return on_gap();
  }
  connection_.stats.add(Stat::rx_fatal_naks);
  fail(syndrome.kind() == Syndrome::Kind::nak ? status_of(syndrome.cause()) : IBV_WC_BAD_RESP_ERR);
}

void Requester::on_rnr(Syndrome syndrome, Time now) {
  connection_.stats.add(Stat::rx_rnr_naks);
  if (timer_ == Timer::rnr) return;
  if (max_rnr_retries_ != kRetryForEver && rnr_retries_++ == max_rnr_retries_)
    return fail(IBV_WC_RNR_RETRY_EXC_ERR);
  rewind();
  retries_ = 0;
  cautious_ = true;
  timer_ = Timer::rnr;
  deadline_ = now + syndrome.rnr_delay();
}

void Requester::on_fetched(const wire::Packet& packet, Time now) {
  if (!acknowledge_before(packet.bth().psn(), now))
    return connection_.stats.add(Stat::rx_drop_out_of_sequence);
  if (const ibv_wc_status status = place(queue_[queue_.head()], packet); status != IBV_WC_SUCCESS)
    return fail(status);
  advance(1);
  on_progress(now);
}

// "First" is not checked: after a retry the responses to the old request are as good as those to the new.
ibv_wc_status Requester::place(SendRequest& request, const wire::Packet& packet) const {
  const uint32_t index = unacknowledged_ - request.first_psn;
  const uint32_t offset = index << connection_.mtu_log2;
  const auto scatter = [&](const void* data, uint32_t size) {
    const bool allowed = connection_.keys.scatter(connection_.pd, request.body<ibv_sge>(), offset,
                                                  static_cast<const uint8_t*>(data), size);
    return allowed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
  };

  if (packet.traits.operation == Operation::atomic_acknowledge) {
    if (request.work != Work::compare_swap && request.work != Work::fetch_add) return IBV_WC_BAD_RESP_ERR;
    const uint64_t original = packet.extension<wire::AtomicAck>().original;
    return scatter(&original, sizeof original);
  }
  if (request.work == Work::atomic_write) return packet.size == 0 ? IBV_WC_SUCCESS : IBV_WC_BAD_RESP_ERR;
  if (request.work != Work::read || packet.traits.last != (index + 1 == packets_of(request)) ||
      packet.size != std::min(connection_.mtu(), request.length - offset))
    return IBV_WC_BAD_RESP_ERR;
  return scatter(packet.payload, packet.size);
}

// False if that would skip a read or an atomic. Its response was then lost, and it is sent again.
[[gnu::flatten]] bool Requester::acknowledge_before(wire::Psn psn, Time now) {
  const wire::Psn before = unacknowledged_;
  queue_.prefetch(psn - before);
  while (unacknowledged_ != psn && !failed_) {
    const SendRequest& request = queue_[queue_.head()];
    if (request.fetches()) break;
    advance(std::min(psn - unacknowledged_, packets_of(request) - (unacknowledged_ - request.first_psn)));
  }
  if (unacknowledged_ != before) on_progress(now);
  if (failed_) return false;
  if (unacknowledged_ != psn) on_gap();
  return unacknowledged_ == psn;
}

// Within the oldest request. A late response can overtake a retransmission, which then skips ahead.
void Requester::advance(uint32_t packets) {
  const bool overtaken = next_ - unacknowledged_ < packets;
  unacknowledged_ += packets;
  if (overtaken) [[unlikely]] {
    next_ = unacknowledged_;
    path_loses_ = false;  // the peer was only slow
  }

  const SendRequest& request = queue_[queue_.head()];
  if (unacknowledged_ - request.first_psn != packets_of(request)) return;
  if (sending_ == queue_.head())
    ++sending_;
  else if (request.fetches())
    --fetches_;
  if (!queue_.retire(IBV_WC_SUCCESS, connection_.number)) failed_ = overran_cq_ = true;
}

void Requester::on_progress(Time now) {
  retries_ = rnr_retries_ = early_retries_ = 0;
  stalled_ = cautious_ = gap_seen_ = false;
  const uint32_t in_flight = next_ - unacknowledged_;
  if (in_flight == 0) return stop_timer();
  const bool response_due = (unasked_ - unacknowledged_) - 1 < in_flight;
  if (!response_due) unasked_ = unacknowledged_;
  arm(response_due ? Timer::ack : Timer::probe, now);
}

void Requester::on_gap() {
  if (gap_seen_ || timer_ == Timer::rnr) return;
  expect_losses();
  retry();
  gap_seen_ = true;
}

void Requester::on_deadline(Time now) {
  switch (timer_) {
    case Timer::probe:
      probe_due_ = true;
      deadline_ = kNever;
      break;
    case Timer::early_retry:
      connection_.stats.add(Stat::early_retries);
      ++early_retries_;
      rewind();
      cautious_ = true;
      break;
    case Timer::ack: return on_ack_timeout(now);
    default: stalled_ = false; stop_timer();
  }
}

// A paused peer will still read what was sent, so its silence costs no retry. That a peer is paused shows
// only from the second timeout on, so a running one gets a retry even from a QP that allows none.
void Requester::on_ack_timeout(Time now) {
  using enum Router::PeerState;
  const bool oldest_names_srq = connection_.is_xrc() && !queue_.empty() && !queue_[queue_.head()].is_local();
  const uint32_t srq = oldest_names_srq ? queue_.srq_of(queue_.head()) : srq_;
  const Router::PeerState peer =
      connection_.route != nullptr ? queue_.state_of_peer(*connection_.route, srq) : unknown;
  if (peer == paused) {
    deadline_ = now + std::max(kTimeoutUnit * (int64_t{1} << timeout_log2_), kShortestPauseCheck);
    return;
  }
  connection_.stats.add(Stat::ack_timeouts);
  peer_exited_ = peer == exited;
  cautious_ = true;
  if (peer != running || retries_ != 0) return retry();
  ++retries_;
  rewind();
}

void Requester::retry() {
  if (retries_++ >= max_retries_) return fail(IBV_WC_RETRY_EXC_ERR);
  rewind();
}

// The timer starts again with the first packet, which may have to wait its turn on a busy link.
void Requester::rewind() {
  next_ = unasked_ = unacknowledged_;
  sending_ = queue_.head();
  fetches_ = 0;
  stalled_ = gap_seen_ = false;
  stop_timer();
}

void Requester::arm(Timer timer, Time now) {
  timer_ = timer;
  const Time timeout = kTimeoutUnit * (int64_t{1} << timeout_log2_);
  const bool waits_for_ever = timeout_log2_ == 0;
  if (timer == Timer::probe) {
    deadline_ = now + (waits_for_ever ? kMaxProbeDelay : std::min(timeout, kMaxProbeDelay));
  } else if (const Time early = kFirstEarlyRetry * (int64_t{1} << early_retries_);
             path_loses_ && early < timeout / 2) {
    timer_ = Timer::early_retry;
    deadline_ = now + early;
  } else {
    const int back_off_log2 = peer_exited_ ? 0 : std::min(retries_, kMaxBackOffLog2);
    deadline_ = waits_for_ever ? kNever : now + timeout * (1 << back_off_log2);
  }
}

void Requester::fail(ibv_wc_status status) {
  queue_.retire(status, connection_.number);
  failed_ = stalled_ = true;
}

void Requester::flush() {
  while (!queue_.empty()) queue_.retire(IBV_WC_WR_FLUSH_ERR, connection_.number);
  sending_ = queue_.tail();
  probe_due_ = false;
  failed_ = true;
  stop_timer();
}

void Requester::reset() {
  queue_.clear();
  rewind();
  retries_ = rnr_retries_ = early_retries_ = 0;
  path_loses_ = peer_exited_ = cautious_ = probe_due_ = paused_ = failed_ = overran_cq_ = false;
}

}  // namespace rdmapmd::transport
