// The requester's direct transfers. An RDMA write or read is executed here only when the responder has
// executed everything before it, so the order within the QP holds.
#include "transport/requester.h"

namespace rdmapmd::transport {
namespace {

bool is_one_sided(const SendWqe& wqe) {
  return wqe.opcode == WqeOpcode::read ||
         (wqe.opcode == WqeOpcode::write && wqe.imm_or_inv == wire::ImmOrInv::none);
}

// Skips the first `offset` bytes of an SGE list, which must be longer.
ibv_sge* advance(ibv_sge* sge, uint32_t& offset) {
  for (; offset >= sge->length; ++sge) offset -= sge->length;
  return sge;
}

}  // namespace

// Returns true if it has dealt with the WQE for now. Otherwise the caller sends an ordinary packet.
[[gnu::noinline]] bool Requester::send_directly(SendWqe& wqe, Batch& batch, Time now) {
  DirectPath& path = direct_path();
  const uint32_t offset = offset_in(wqe);
  if (is_one_sided(wqe)) {
    const bool is_bulk = starts_bulk_transfer(wqe);
    if (may_transfer() && path.prefers_direct(is_bulk, queue_.in_use(), now)) {
      if (transfer(path, batch, now)) return true;
      // Waiting for the ACK costs a bulk transfer less than a second copy would.
      stalled_ = is_bulk && window_.is_response_due();
    }
    path.on_waiting(now);
    if (stalled_) return true;
    if (wrote_part_) restart_write(wqe);
    wrote_part_ = false;
  }
  if (!wqe.is_send_or_write() || window_.is_retransmitting()) return false;
  const bool is_worth_it =
      wqe.length - offset >= DirectPath::kLarge ||
      (offset == 0 && wqe.length >= DirectPath::kMedium && !is_one_sided(wqe) && has_idle_responder(path));
  return is_worth_it && path.peer_takes_references() && send_by_reference(wqe, batch, now);
}

// Whether there is enough to copy to be worth a system call. The queued WQEs are assumed to be as long as
// this one.
bool Requester::starts_bulk_transfer(const SendWqe& wqe) const {
  const uint32_t rest = wqe.length - offset_in(wqe);
  const uint32_t wqes = std::min(queue_.tail() - next_wqe_, DirectPath::kMaxRequests);
  return rest >= DirectPath::kLarge || (rest >= DirectPath::kMedium && rest * wqes >= 2 * DirectPath::kLarge);
}

// A copy through the ring costs the requester more than the responder, and a reference costs only the
// responder. So a stream is fastest if the responder always has one reference to read, while the requester
// copies the other messages.
bool Requester::has_idle_responder(const DirectPath& path) const {
  const std::optional<wire::Psn> expected = window_.in_flight() != 0 ? path.expected_psn() : std::nullopt;
  return expected && !(window_.is_outstanding(last_reference_) && !last_reference_.precedes(*expected));
}

bool Requester::fill_directly(Batch& batch, Time now) {
  if (!connection_.is_direct || !has_wqe_to_send()) return false;
  const SendWqe& wqe = queue_[next_wqe_];
  if (!is_one_sided(wqe)) return false;
  DirectPath& path = direct_path();
  if (may_send(wqe) && may_transfer() &&
      path.prefers_direct(starts_bulk_transfer(wqe), queue_.in_use(), now) && transfer(path, batch, now))
    return true;
  path.on_waiting(now);
  return false;
}

// The responder's expected PSN acknowledges the sends and writes before it, as an ACK would.
std::optional<wire::Psn> Requester::take_implied_ack(const DirectPath& path, Time now) {
  const std::optional<wire::Psn> expected = path.expected_psn();
  if (expected && rd_atomics_ == 0 && window_.is_outstanding(*expected - 1) &&
      *expected - window_.oldest() <= window_.in_flight())
    acknowledge_before(*expected, now);
  return failed_ ? std::nullopt : expected;
}

// Returns false if the next WQE must go in packets.
bool Requester::transfer(DirectPath& path, Batch& batch, Time now) {
  if (take_implied_ack(path, now) != window_.next() || window_.in_flight() != 0) return failed_;
  std::array<DirectPath::Request, DirectPath::kMaxRequests> requests;
  std::array<wire::Segment, DirectPath::kMaxSegments> segments;
  const auto gathered = std::span(requests).first(gather(requests, segments));
  const bool writes = queue_[next_wqe_].opcode == WqeOpcode::write;
  const size_t done = gathered.empty() ? 0 : path.transfer(writes, gathered, window_.next());
  if (done == 0) {
    refused_ = true;
    return false;
  }
  for (const DirectPath::Request& request : gathered.first(done)) {
    window_.on_transferred(request.packets);
    acknowledge_in_oldest_wqe(request.packets);
    wrote_part_ = writes && request.size != request.remaining;
  }
  on_progress(now);
  stalled_ = failed_;
  batch.end();
  return true;
}

// Lists the next WQEs that one transfer can execute, and returns their number. Only the last may be cut
// short.
size_t Requester::gather(std::span<DirectPath::Request> requests, std::span<wire::Segment> segments) const {
  const WqeOpcode opcode = queue_[next_wqe_].opcode;
  const unsigned access = opcode == WqeOpcode::read ? IBV_ACCESS_LOCAL_WRITE : 0;
  const size_t most = paused_ ? 1 : std::min<size_t>(requests.size(), queue_.tail() - next_wqe_);
  uint32_t room = DirectPath::kMaxBytes;
  uint32_t count = 0;
  for (; count < most && segments.size() >= config::kMaxSge; ++count) {
    SendWqe& wqe = queue_[next_wqe_ + count];
    const uint32_t offset = count == 0 ? offset_in(wqe) : 0;
    const uint32_t remaining = wqe.length - offset;
    if (wqe.opcode != opcode || !is_one_sided(wqe) || (count != 0 && remaining > room)) break;
    const uint32_t size = std::min(remaining, room);
    size_t used = 0;
    const auto add_segment = [&](std::span<uint8_t> segment) { segments[used++] = segment; };
    if (opcode == WqeOpcode::write && wqe.has(IBV_SEND_INLINE))
      add_segment({wqe.body<uint8_t>() + offset, size});
    else if (!connection_.keys.for_each_segment(connection_.pd, wqe.body<ibv_sge>(), offset, size, access,
                                                add_segment))
      break;
    requests[count] = {wqe.remote_address + offset, wqe.rkey, size, remaining, connection_.packets_for(size),
                       segments.first(used)};
    if (size != remaining) return count + 1;
    segments = segments.subspan(used);
    room -= size;
  }
  return count;
}

// The responder never saw the first packet of a write that was begun directly. So the rest becomes a message
// of its own.
void Requester::restart_write(SendWqe& wqe) const {
  const uint32_t done = offset_in(wqe);
  uint32_t in_sge = done;
  ibv_sge* const rest = advance(wqe.body<ibv_sge>(), in_sge);
  std::fill(wqe.body<ibv_sge>(), rest, ibv_sge{});
  rest->addr += in_sge;
  rest->length -= in_sge;
  wqe.remote_address += done;
  wqe.length -= done;
  wqe.first_psn = window_.next();
}

// A reference covers a part of one SGE. Unless that ends the message, it is a whole number of packets.
bool Requester::send_by_reference(SendWqe& wqe, Batch& batch, Time now) {
  const uint32_t offset = offset_in(wqe);
  uint32_t in_sge = offset;
  const ibv_sge& sge = *advance(wqe.body<ibv_sge>(), in_sge);
  uint32_t size = std::min(sge.length - in_sge, DirectPath::kMaxBytes);
  const bool last = offset + size == wqe.length;
  if (!last) size &= -connection_.mtu();
  if (size < DirectPath::kMedium ||
      connection_.keys.translate(connection_.pd, sge.lkey, sge.addr + in_sge, size, 0) == nullptr)
    return false;

  const Reference* reference = new (batch.segments()) Reference{sge.addr + in_sge, sge.lkey, size};
  add_message_packet(wqe, offset == 0, last, batch,
                     {.payload = reinterpret_cast<const uint8_t*>(reference),
                      .payload_size = sizeof(Reference),
                      .ack_requested = true})
      .bth.flags |= wire::Bth::kByReference;
  if (last) ++next_wqe_;
  sent_reference_ = true;
  last_reference_ = window_.next();
  on_sent(connection_.packets_for(size), true, now);
  return true;
}

bool Requester::oldest_unacked_is_one_sided(Time now) {
  if (!connection_.is_direct || failed_ || queue_.empty()) return false;
  return take_implied_ack(direct_path(), now) == window_.oldest() && !refused_ && !queue_.empty() &&
         is_one_sided(queue_[queue_.head()]) && !window_.all_acknowledged();
}

void Requester::on_recalled(bool none_was_read) {
  go_back();
  recalled_ = none_was_read;
}

}  // namespace rdmapmd::transport
