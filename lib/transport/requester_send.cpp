// The requester's way out: work requests into packets.
#include "transport/requester.h"

namespace rdmapmd::transport {
namespace {

using wire::Opcode;

// So that the window moves during a long run of unsignaled packets.
constexpr uint32_t kAckInterval = Requester::kWindow / 4;

}  // namespace

void Requester::start(wire::Psn first) {
  unacknowledged_ = next_ = unsent_ = unasked_ = unassigned_ = first;
  failed_ = stalled_ = paused_ = false;
}

void Requester::pause(bool paused) {
  paused_ = paused;
  stalled_ = false;
  probe_due_ |= paused && connection_.reliable();
}

void Requester::configure(const ibv_qp_attr& attributes) {
  max_fetches_ = attributes.max_rd_atomic;
  max_retries_ = attributes.retry_cnt;
  max_rnr_retries_ = attributes.rnr_retry;
  timeout_log2_ = attributes.timeout;
}

[[gnu::flatten]] void Requester::fill(Batch& batch, Time now) {
  while (!stalled_ && sending_ != queue_.tail() && !batch.full()) send_next(batch, now);
  if (probe_due_ && !batch.full()) send_probe(batch, now);
}

// Two poll groups answer by different ways, and an ACK that overtook the response to a read would cost a
// retry. So a request for another group's SRQ is fenced.
[[gnu::flatten]] BackPressure* Requester::fill_xrc(Batch& batch, Time now) {
  BackPressure* closed = nullptr;
  for (bool first = true; !stalled_ && sending_ != queue_.tail() && !batch.full(); first = false) {
    if (const uint32_t srq = queue_.srq_of(sending_);
        (first || srq != srq_) && !queue_[sending_].is_local()) {
      stalled_ = fetches_ != 0 && (srq ^ srq_) >> config::kIndexBits != 0;
      if (stalled_ || (closed = queue_.back_pressure_to(srq)) != nullptr) break;
      srq_ = srq;
    }
    send_next(batch, now);
  }
  if (probe_due_ && !batch.full()) send_probe(batch, now);
  return closed;
}

void Requester::send_next(Batch& batch, Time now) {
  SendRequest& request = queue_[sending_];
  if (!may_send(request)) [[unlikely]]
    stalled_ = true;
  else if (!send(request, batch, now)) [[unlikely]]
    on_local_fault();
}

// A message of one packet gets a copy of send_data() in which its place is a constant.
bool Requester::send(SendRequest& request, Batch& batch, Time now) {
  if (!request.carries_data()) [[unlikely]] {
    if (request.fetches()) return send_fetch(request, batch, now);
    run_local(request);
    return true;
  }
  if (request.length <= connection_.mtu()) [[likely]]
    return send_data(request, 0, request.length, batch, now);
  const uint32_t offset = (next_ - request.first_psn) << connection_.mtu_log2;
  return send_data(request, offset, std::min(connection_.mtu(), request.length - offset), batch, now);
}

bool Requester::may_send(const SendRequest& request) const {
  const uint32_t in_flight = next_ - unacknowledged_;
  if (in_flight >= (cautious_ ? 1 : kWindow) || timer_ == Timer::rnr) return false;
  if (paused_ && request.first_psn == unsent_) return false;
  if (request.has(IBV_SEND_FENCE) && fetches_ != 0) return false;
  return !request.fetches() ||
         (fetches_ < max_fetches_ && in_flight + packets_of(request) <= wire::Psn::kHalfRange);
}

bool Requester::send_data(SendRequest& request, uint32_t offset, uint32_t size, Batch& batch, Time now) {
  const bool last = offset + size == request.length;
  const bool ends_retransmission = next_ + 1 == unsent_;
  const bool ask = (last && request.has(IBV_SEND_SIGNALED)) ||
                   next_.value() % kAckInterval == kAckInterval - 1 || cautious_ || ends_retransmission;
  wire::TxPacket* packet = add_data(request, offset, size, ask, batch);
  if (packet == nullptr) return false;
  if (next_ != unsent_) [[unlikely]]
    packet->retransmitted = true;
  if (last) ++sending_;
  on_sent(1, ask, now);
  return true;
}

// It waits for all before it, so that it runs once and in order whatever is sent again.
[[gnu::noinline]] void Requester::run_local(SendRequest& request) {
  if (sending_ != queue_.head()) return await_earlier_requests();
  const auto& window = *request.body<SendRequest::Window>();
  const bool binds = request.work == Work::bind;
  const bool done = binds ? connection_.keys.bind(connection_.pd, connection_.number,
                                                  {request.rkey, window.region_key, window.access,
                                                   request.remote_address, window.length})
                          : connection_.keys.invalidate(connection_.pd, connection_.number,
                                                        static_cast<uint32_t>(request.operand));
  if (!done) return fail(IBV_WC_MW_BIND_ERR);
  ++sending_;
  if (!queue_.retire(IBV_WC_SUCCESS, connection_.number)) failed_ = overran_cq_ = stalled_ = true;
}

// A read that is retried asks only for what is missing.
[[gnu::noinline]] bool Requester::send_fetch(SendRequest& request, Batch& batch, Time now) {
  const uint32_t index = next_ - request.first_psn;
  const uint32_t offset = index << connection_.mtu_log2;
  const uint32_t length = request.length - offset;
  if (request.work != Work::atomic_write &&
      !connection_.keys.walk(connection_.pd, request.body<ibv_sge>(), offset, length, IBV_ACCESS_LOCAL_WRITE,
                             [](auto) {}))
    return false;

  if (request.work == Work::atomic_write) {
    add(batch, {.opcode = Opcode::atomic_write,
                .psn = next_,
                .payload = request.body<uint8_t>(),
                .payload_size = length,
                .ack_requested = true})
        .append(wire::Reth{request.remote_address, request.rkey, length});
  } else if (request.work == Work::read) {
    add(batch, {.opcode = Opcode::read_request, .psn = next_, .ack_requested = true})
        .append(wire::Reth{request.remote_address + offset, request.rkey, length});
  } else {
    const auto& atomic = *request.body<SendRequest::Atomic>();
    const Opcode opcode = request.work == Work::fetch_add ? Opcode::fetch_add : Opcode::compare_swap;
    add(batch, {.opcode = opcode, .psn = next_, .ack_requested = true})
        .append(wire::AtomicEth{request.remote_address, request.rkey, atomic.swap_or_add, request.operand});
  }
  ++fetches_;
  ++sending_;
  on_sent(packets_of(request) - index, true, now);
  return true;
}

// Unsignaled packets ask for no ACK, so the last of them would never be confirmed. An empty write with a
// sequence number that is already acknowledged is a duplicate: the peer ignores it, and repeats its latest
// ACK. Unlike a real retransmission it needs no buffer, and it costs no retry.
[[gnu::noinline]] void Requester::send_probe(Batch& batch, Time now) {
  probe_due_ = false;
  if (timer_ != Timer::probe) return;
  add(batch, {.opcode = Opcode::write_only, .psn = unacknowledged_ - 1, .ack_requested = true})
      .append(wire::Reth{0, 0, 0});
  connection_.stats.add(Stat::tx_ack_probes);
  unasked_ = next_;
  arm(Timer::ack, now);
}

void Requester::on_sent(uint32_t packets, bool asked, Time now) {
  const bool fresh = next_ == unsent_;
  next_ += packets;
  if (fresh)
    unsent_ = next_;
  else
    connection_.stats.add(Stat::tx_retransmits);

  if (asked) unasked_ = next_;
  // Only a tail needs a probe. Thousands of QPs that take turns would else spend the link on them.
  if (timer_ == Timer::off || timer_ == Timer::probe) arm(asked ? Timer::ack : Timer::probe, now);
}

// Completions keep their order, so the fault is reported once all that came before it is acknowledged.
void Requester::on_local_fault() {
  if (sending_ == queue_.head()) return fail(IBV_WC_LOC_PROT_ERR);
  await_earlier_requests();
}

void Requester::await_earlier_requests() {
  stalled_ = true;
  probe_due_ = true;
}

}  // namespace rdmapmd::transport
