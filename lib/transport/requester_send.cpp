// The requester's way out: work requests into packets.
#include "transport/requester.h"

namespace rdmapmd::transport {
namespace {

using wire::Opcode;
using wire::Operation;

// So that the window moves during a long run of unsignaled packets.
constexpr uint32_t kAckInterval = Requester::kWindow / 4;

}  // namespace

void Requester::start(const ibv_qp_attr& attributes) {
  unacknowledged_ = next_ = unsent_ = unasked_ = unassigned_ = wire::Psn(attributes.sq_psn);
  max_fetches_ = attributes.max_rd_atomic;
  max_retries_ = attributes.retry_cnt;
  max_rnr_retries_ = attributes.rnr_retry;
  timeout_log2_ = attributes.timeout;
}

void Requester::fill(Batch& batch, Time now) {
  while (!stalled_ && sending_ != queue_.tail() && !batch.full()) {
    SendRequest& request = queue_[sending_];
    if (!may_send(request))
      stalled_ = true;
    else if (!(request.fetches() ? send_fetch(request, batch, now) : send_data(request, batch, now)))
      on_local_fault();
  }
  if (probe_due_ && !batch.full()) send_probe(batch, now);
}

bool Requester::may_send(const SendRequest& request) const {
  const uint32_t in_flight = next_ - unacknowledged_;
  if (in_flight >= (cautious_ ? 1 : kWindow) || timer_ == Timer::rnr) return false;
  if (request.has(IBV_SEND_FENCE) && fetches_ != 0) return false;
  return !request.fetches() ||
         (fetches_ < max_fetches_ && in_flight + request.packets <= wire::Psn::kHalfRange);
}

bool Requester::send_data(SendRequest& request, Batch& batch, Time now) {
  const uint32_t index = next_ - request.first_psn;
  const uint32_t offset = index << connection_.mtu_log2;
  const uint32_t size = std::min(connection_.mtu(), request.length - offset);
  if (!stage_payload(request, offset, size, batch)) return false;

  const bool first = index == 0;
  const bool last = index + 1 == request.packets;
  const bool ends_retransmission = next_ + 1 == unsent_;
  const bool ask = (last && request.has(IBV_SEND_SIGNALED)) ||
                   next_.value() % kAckInterval == kAckInterval - 1 || cautious_ || ends_retransmission;
  const bool writes = request.operation == Operation::write;
  wire::Outgoing& packet =
      batch.add(connection_,
                {.opcode = wire::message_opcode(request.operation, first, last, request.has_immediate),
                 .psn = next_,
                 .payload_size = size,
                 .ack_requested = ask,
                 .solicited = last && request.has(IBV_SEND_SOLICITED) && (!writes || request.has_immediate)});
  if (first && writes) packet.append(wire::Reth{request.remote_address, request.rkey, request.length});
  if (last && request.has_immediate) packet.append(request.immediate);

  if (last) ++sending_;
  on_sent(1, ask, now);
  return true;
}

// Keys are checked for every packet, so a region that is deregistered is never read again.
bool Requester::stage_payload(SendRequest& request, uint32_t offset, uint32_t size, Batch& batch) const {
  if (request.has(IBV_SEND_INLINE)) {
    batch.stage({request.body<uint8_t>() + offset, size});
    return true;
  }
  const bool allowed = connection_.regions.walk(connection_.pd, request.body<ibv_sge>(), offset, size, 0,
                                                [&batch](wire::Piece piece) { batch.stage(piece); });
  if (!allowed) batch.unstage();
  return allowed;
}

// A read that is retried asks only for what is missing.
bool Requester::send_fetch(SendRequest& request, Batch& batch, Time now) {
  const uint32_t index = next_ - request.first_psn;
  const uint32_t offset = index << connection_.mtu_log2;
  const uint32_t length = request.length - offset;
  if (!connection_.regions.walk(connection_.pd, request.body<ibv_sge>(), offset, length,
                                IBV_ACCESS_LOCAL_WRITE, [](auto) {}))
    return false;

  if (request.operation == Operation::read) {
    batch.add(connection_, {.opcode = Opcode::read_request, .psn = next_, .ack_requested = true})
        .append(wire::Reth{request.remote_address + offset, request.rkey, length});
  } else {
    const auto& atomic = *request.body<SendRequest::Atomic>();
    const Opcode opcode =
        request.operation == Operation::fetch_add ? Opcode::fetch_add : Opcode::compare_swap;
    batch.add(connection_, {.opcode = opcode, .psn = next_, .ack_requested = true})
        .append(wire::AtomicEth{request.remote_address, request.rkey, atomic.swap_or_add, atomic.compare});
  }
  ++fetches_;
  ++sending_;
  on_sent(request.packets - index, true, now);
  return true;
}

// Unsignaled packets ask for no ACK, so the last of them would never be confirmed. An empty write with a
// sequence number that is already acknowledged is a duplicate: the peer ignores it, and repeats its latest
// ACK. Unlike a real retransmission it needs no buffer, and it costs no retry.
void Requester::send_probe(Batch& batch, Time now) {
  probe_due_ = false;
  if (timer_ != Timer::probe) return;
  batch.add(connection_, {.opcode = Opcode::write_only, .psn = unacknowledged_ - 1, .ack_requested = true})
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
  if (timer_ == Timer::off || (asked && timer_ == Timer::probe)) arm(asked ? Timer::ack : Timer::probe, now);
}

// Completions keep their order, so the fault is reported once all that came before it is acknowledged.
void Requester::on_local_fault() {
  if (sending_ == queue_.head()) return fail(IBV_WC_LOC_PROT_ERR);
  stalled_ = true;
  probe_due_ = true;
}

}  // namespace rdmapmd::transport
