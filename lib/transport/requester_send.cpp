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

[[gnu::flatten]] void Requester::fill(Batch& batch, Time now) {
  while (!stalled_ && sending_ != queue_.tail() && !batch.full()) {
    SendRequest& request = queue_[sending_];
    if (!may_send(request)) [[unlikely]]
      stalled_ = true;
    else if (!send(request, batch, now)) [[unlikely]]
      on_local_fault();
  }
  if (probe_due_ && !batch.full()) send_probe(batch, now);
}

// A message of one packet gets a copy of send_data() in which its place is a constant.
bool Requester::send(SendRequest& request, Batch& batch, Time now) {
  if (request.fetches()) return send_fetch(request, batch, now);
  if (request.length <= connection_.mtu()) [[likely]]
    return send_data(request, 0, request.length, batch, now);
  const uint32_t offset = (next_ - request.first_psn) << connection_.mtu_log2;
  return send_data(request, offset, std::min(connection_.mtu(), request.length - offset), batch, now);
}

bool Requester::may_send(const SendRequest& request) const {
  const uint32_t in_flight = next_ - unacknowledged_;
  if (in_flight >= (cautious_ ? 1 : kWindow) || timer_ == Timer::rnr) return false;
  if (request.has(IBV_SEND_FENCE) && fetches_ != 0) return false;
  return !request.fetches() ||
         (fetches_ < max_fetches_ && in_flight + packets_of(request) <= wire::Psn::kHalfRange);
}

bool Requester::send_data(SendRequest& request, uint32_t offset, uint32_t size, Batch& batch, Time now) {
  const bool first = offset == 0;
  const bool last = offset + size == request.length;
  // Keys are checked for every packet, so a region that is deregistered is never read again.
  const ibv_sge* list = request.body<ibv_sge>();
  const uint8_t* payload = request.has(IBV_SEND_INLINE)
                               ? request.body<uint8_t>() + offset
                               : connection_.regions.in_first(connection_.pd, list, offset, size, 0);
  wire::Piece* pieces = batch.pieces();
  const int piece_count =
      payload != nullptr ? 0 : connection_.regions.gather(connection_.pd, list, offset, size, pieces);
  if (piece_count < 0) return false;

  const bool ends_retransmission = next_ + 1 == unsent_;
  const bool ask = (last && request.has(IBV_SEND_SIGNALED)) ||
                   next_.value() % kAckInterval == kAckInterval - 1 || cautious_ || ends_retransmission;
  const bool writes = request.operation == Operation::write;
  wire::Outgoing& packet =
      batch.add(connection_,
                {.opcode = wire::message_opcode(request.operation, first, last, request.has_immediate),
                 .psn = next_,
                 .payload = piece_count == 1 ? pieces->data() : payload,
                 .payload_size = size,
                 .ack_requested = ask,
                 .solicited = last && request.has(IBV_SEND_SOLICITED) && (!writes || request.has_immediate)});
  if (piece_count > 1) {
    packet.piece_count = static_cast<uint8_t>(piece_count);
    packet.pieces = pieces;
  }
  if (first && writes) packet.append(wire::Reth{request.remote_address, request.rkey, request.length});
  if (last && request.has_immediate) packet.append(static_cast<uint32_t>(request.immediate_or_compare));

  if (last) ++sending_;
  on_sent(1, ask, now);
  return true;
}

// A read that is retried asks only for what is missing.
[[gnu::noinline]] bool Requester::send_fetch(SendRequest& request, Batch& batch, Time now) {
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
        .append(wire::AtomicEth{request.remote_address, request.rkey, atomic.swap_or_add,
                                request.immediate_or_compare});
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
