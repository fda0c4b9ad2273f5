// The responder's part in selective retransmission, which requester_selective.cpp describes: it keeps the
// requests that follow a gap, and reports them in SACKs.
#include "transport/responder.h"
#include "transport/send_window.h"
#include "transport/shared_resources.h"

namespace rdmapmd::transport {

// Returns false if memory is short.
bool Responder::start_reordering() {
  if (!reordering_)
    reordering_.reset(new (std::nothrow) Reordering{ReorderBuffer(connection_.shared->reorder_pool)});
  return reordering_ != nullptr;
}

// Whether an out-of-order request may be buffered. It may not before the first request has executed, as it
// could be a stray packet of the QP's previous connection. Nor may it after an RNR NAK, when the requester
// sends everything again.
bool Responder::may_keep(wire::Psn psn) const {
  return !connection_.is_lossless() && psn - expected_ < SendWindow::kSize && !(nak_sent_ && nak_was_rnr_) &&
         (msn_ != 0 || message_ != Message::none || sends_sacks());
}

Stat Responder::buffer_out_of_order(const wire::Packet& packet) {
  if (!start_reordering()) return packet.icrc_ok() ? Stat::rx_drop_out_of_sequence : Stat::rx_drop_icrc;
  const Stat outcome = reordering_->requests.add(packet);
  if (outcome == Stat::rx_drop_icrc) return outcome;
  has_out_of_order_ = !reordering_->requests.empty();
  // The offer reaches only one shard of an XRC target. The others learn from a request's span that the peer
  // takes SACKs.
  if (packet.bth().span() != 0) reordering_->sends_sacks = true;
  if (outcome == Stat::rx_drop_duplicate) ++reordering_->duplicates;
  if (sends_sacks() && !reply_) reply_ = wire::Syndrome::ack();
  return outcome;
}

void Responder::report_gap() {
  if (!sends_sacks()) nak_sequence_error();
}

// The first offer drops the unsent responses, so that a long read does not delay the SACK. The requester then
// asks for those that it lacks.
void Responder::on_selective_probe(uint64_t serial) {
  if (connection_.is_lossless() || !start_reordering()) return;
  if (!std::exchange(reordering_->sends_sacks, true)) resources_.abandon();
  reordering_->echo = serial;
  echo_due_ = true;
}

// A buffered request that has become a duplicate is dropped, unless it asks for more of a read. The executed
// ones are acknowledged even without AckReq, because the ACK that the requester asked for may have been sent
// while they were still buffered.
[[gnu::noinline]] void Responder::execute_buffered() {
  ReorderBuffer& requests = reordering_->requests;
  for (; !requests.empty() && !faulted_ && !expected_.precedes(requests.front().bth.psn());
       requests.pop_front()) {
    const wire::Packet packet = requests.front().packet();
    if (packet.bth().psn() == expected_)
      execute(packet, false);
    else if (packet.traits.operation == wire::Operation::read && packet.bth().span() != 0)
      resources_.replay(packet, connection_);
  }
  has_out_of_order_ = !requests.empty();
  acknowledge_all();
}

void Responder::drop_buffered() {
  if (reordering_) reordering_->requests.clear();
  has_out_of_order_ = false;
}

[[gnu::noinline]] void Responder::add_sack(Batch& batch) {
  using wire::Sack;
  static_assert(8 * sizeof(Sack::Bitmap) == SendWindow::kSize);
  auto& bitmap = *new (batch.segments()) Sack::Bitmap{};
  for (const ReorderBuffer::Entry& request : reordering_->requests) {
    const uint32_t first = request.bth.psn() - expected_;
    const uint32_t end = std::min(first + std::max(request.bth.span(), 1U), SendWindow::kSize);
    for (uint32_t bit = first; bit < end; ++bit) bitmap[bit / 8] |= static_cast<uint8_t>(1U << bit % 8);
  }
  wire::TxPacket& packet =
      batch.add(connection_, {.psn = expected_ - 1, .payload = bitmap.data(), .payload_size = sizeof bitmap});
  packet.bth.opcode = connection_.is_xrc() ? wire::Opcode::xrc_sack : wire::Opcode::rc_sack;
  packet.append(
      Sack{wire::Aeth::of(wire::Syndrome::ack(), msn_), reordering_->duplicates, reordering_->echo});
  connection_.stats.add(Stat::tx_sacks);
  echo_due_ = false;
}

}  // namespace rdmapmd::transport
