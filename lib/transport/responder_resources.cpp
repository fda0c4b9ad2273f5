#include "transport/responder_resources.h"

#include <bit>

namespace rdmapmd::transport {

void ResponderResources::reset(uint8_t depth) {
  entries_.assign(depth == 0 ? 0 : std::bit_ceil(depth), {});
  accepted_ = responding_ = queued_runs_ = 0;
  runs_.reset();
}

void ResponderResources::add_read(wire::Psn psn, uint32_t msn, PdId pd, const wire::Reth& reth,
                                  uint32_t packets, uint32_t span) {
  add({.address_or_original = reth.address,
       .pd = pd,
       .rkey = reth.rkey,
       .length = reth.length,
       .first_psn = psn,
       .packets = packets,
       .msn = msn},
      span);
}

void ResponderResources::add_atomic(wire::Psn psn, uint32_t msn, uint64_t original) {
  add({.address_or_original = original, .first_psn = psn, .packets = 1, .msn = msn, .kind = Kind::atomic});
}

void ResponderResources::add_empty_response(wire::Psn psn, uint32_t msn) {
  add({.first_psn = psn, .packets = 1, .msn = msn, .kind = Kind::empty});
}

void ResponderResources::add(const Entry& entry, uint32_t span) {
  // A stale duplicate may have made the oldest entry pending again. A new request proves that the requester
  // no longer needs that response, so the entry is reused.
  if (accepted_ - responding_ == entries_.size()) ++responding_;
  const bool is_idle = responding_ == accepted_;
  Entry& added = at(accepted_++) = entry;
  added.responded = false;
  if (is_idle) responding_ = accepted_;
  queue(accepted_ - 1, entry.first_psn, span);
}

// Queues an entry's responses from `psn` on. If the run cannot be queued it is dropped, and the requester
// recovers as from packet loss.
void ResponderResources::queue(uint32_t index, wire::Psn psn, uint32_t span) {
  Entry& entry = at(index);
  entry.pending = span == 0 && queued_runs_ == 0;
  if (entry.pending) {
    entry.next_psn = psn;
    entry.started = false;
    if (accepted_ - index > accepted_ - responding_) responding_ = index;
    return;
  }
  if (!runs_) runs_.reset(new (std::nothrow) Runs);
  if (!runs_ || queued_runs_ == runs_->size()) return;
  const uint32_t rest = entry.packets - (psn - entry.first_psn);
  (*runs_)[(first_run_ + queued_runs_++) % runs_->size()] = {index, psn,
                                                             span != 0 ? std::min(span, rest) : rest};
}

void ResponderResources::replay(const wire::Packet& request, const Connection& connection) {
  const wire::Psn psn = request.bth().psn();
  for (uint32_t age = 1; age <= entries_.size(); ++age) {
    Entry& entry = at(accepted_ - age);
    const uint32_t index = psn - entry.first_psn;
    if (index >= entry.packets) continue;
    if ((entry.kind == Kind::read) != (request.traits.operation == wire::Operation::read)) return;
    if (entry.kind == Kind::read) {
      const auto& reth = request.extension<wire::Reth>();
      if (connection.packets_for(reth.length) != entry.packets - index) return;
      const uint32_t offset = index << connection.mtu_log2;
      entry.address_or_original = reth.address - offset;
      entry.rkey = reth.rkey;
      entry.length = reth.length + offset;
    }
    return queue(accepted_ - age, psn, request.bth().span());
  }
}

// A stale duplicate must not fail the QP just because the application has since deregistered the MR.
std::optional<wire::Psn> ResponderResources::fill(Batch& batch, const Connection& connection,
                                                  uint32_t limit) {
  while (responding_ != accepted_) {
    Entry& entry = at(responding_);
    if (!entry.pending) {
      ++responding_;
    } else if (limit-- == 0 || batch.full()) {
      return std::nullopt;
    } else if (add_response(entry, entry.next_psn, !std::exchange(entry.started, true), batch, connection)) {
      entry.pending = (entry.next_psn += 1) - entry.first_psn != entry.packets;
    } else if (entry.responded) {
      entry.pending = false;
    } else {
      return entry.next_psn;
    }
  }
  return queued_runs_ != 0 ? fill_runs(batch, connection, limit) : std::nullopt;
}

[[gnu::noinline]] std::optional<wire::Psn> ResponderResources::fill_runs(Batch& batch,
                                                                         const Connection& connection,
                                                                         uint32_t limit) {
  for (; queued_runs_ != 0; --queued_runs_, ++first_run_) {
    Run& run = (*runs_)[first_run_ % runs_->size()];
    Entry& entry = at(run.entry);
    if (accepted_ - run.entry > entries_.size()) continue;
    for (; run.packets != 0; --run.packets, run.next_psn += 1) {
      if (limit-- == 0 || batch.full()) return std::nullopt;
      if (add_response(entry, run.next_psn, run.next_psn == entry.first_psn, batch, connection)) continue;
      if (!entry.responded) return run.next_psn;
      break;
    }
  }
  return std::nullopt;
}

// Adds one response packet to the batch. Returns false if a read's rkey is no longer valid.
bool ResponderResources::add_response(Entry& entry, wire::Psn psn, bool first, Batch& batch,
                                      const Connection& connection) {
  const auto aeth = wire::Aeth::of(wire::Syndrome::ack(), entry.msn);
  const uint32_t offset = (psn - entry.first_psn) << connection.mtu_log2;
  const uint32_t size = std::min(connection.mtu(), entry.length - offset);
  const bool last = offset + size == entry.length;
  if (entry.kind == Kind::atomic) {
    batch.add(connection, {.opcode = wire::Opcode::atomic_acknowledge, .psn = psn})
        .append(wire::AtomicAck{aeth, entry.address_or_original});
  } else {
    const uint8_t* data =
        connection.keys.translate_remote(entry.pd, connection.number, entry.rkey,
                                         entry.address_or_original + offset, size, IBV_ACCESS_REMOTE_READ);
    if (data == nullptr && size != 0) return false;
    const wire::Opcode opcode = wire::read_response_opcode(first, last);
    wire::TxPacket& packet =
        batch.add(connection, {.opcode = opcode, .psn = psn, .payload = data, .payload_size = size});
    if (first || last) packet.append(aeth);
  }
  entry.responded |= last;
  return true;
}

}  // namespace rdmapmd::transport
