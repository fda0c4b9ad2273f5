#include "transport/responder_resources.h"

#include <bit>

namespace rdmapmd::transport {

void ResponderResources::reset(uint8_t depth) {
  entries_.assign(depth == 0 ? 0 : std::bit_ceil(depth), {});
  accepted_ = responding_ = 0;
}

void ResponderResources::add_read(wire::Psn psn, uint32_t msn, PdId pd, const wire::Reth& reth,
                                  uint32_t packets) {
  add({.address_or_original = reth.address,
       .pd = pd,
       .rkey = reth.rkey,
       .length = reth.length,
       .first_psn = psn,
       .packets = packets,
       .next_psn = psn,
       .msn = msn});
}

void ResponderResources::add_atomic(wire::Psn psn, uint32_t msn, uint64_t original) {
  add({.address_or_original = original,
       .first_psn = psn,
       .packets = 1,
       .next_psn = psn,
       .msn = msn,
       .kind = Kind::atomic});
}

void ResponderResources::add_empty_response(wire::Psn psn, uint32_t msn) {
  add({.first_psn = psn, .packets = 1, .next_psn = psn, .msn = msn, .kind = Kind::empty});
}

void ResponderResources::add(const Entry& entry) {
  // A stale duplicate may have made the oldest entry pending again. A new request proves that the requester
  // no longer needs that response, so the entry is reused.
  if (accepted_ - responding_ == entries_.size()) ++responding_;
  Entry& added = at(accepted_++) = entry;
  added.pending = true;
  added.responded = false;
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
      entry.address_or_original = reth.address;
      entry.rkey = reth.rkey;
      entry.length = reth.length;
    }
    entry.next_psn = psn;
    entry.pending = true;
    entry.started = false;
    if (age > accepted_ - responding_) responding_ = accepted_ - age;
    return;
  }
}

std::optional<wire::Psn> ResponderResources::fill(Batch& batch, const Connection& connection,
                                                  uint32_t limit) {
  while (has_output()) {
    Entry& entry = at(responding_);
    if (!entry.pending) {
      ++responding_;
    } else if (limit-- == 0 || batch.full()) {
      break;
    } else if (!add_response(entry, batch, connection)) {
      // A stale duplicate must not fail the QP just because the application has since deregistered the MR.
      if (!entry.responded) return entry.next_psn;
      entry.pending = false;
    }
  }
  return std::nullopt;
}

// Adds the entry's next response packet to the batch. Returns false if a read's rkey is no longer valid.
bool ResponderResources::add_response(Entry& entry, Batch& batch, const Connection& connection) {
  const auto aeth = wire::Aeth::of(wire::Syndrome::ack(), entry.msn);
  const uint32_t size = std::min(connection.mtu(), entry.length);
  const bool last = size == entry.length;
  if (entry.kind == Kind::atomic) {
    batch.add(connection, {.opcode = wire::Opcode::atomic_acknowledge, .psn = entry.next_psn})
        .append(wire::AtomicAck{aeth, entry.address_or_original});
  } else {
    const uint8_t* data = connection.keys.translate_remote(
        entry.pd, connection.number, entry.rkey, entry.address_or_original, size, IBV_ACCESS_REMOTE_READ);
    if (data == nullptr && size != 0) return false;
    const wire::Opcode opcode = wire::read_response_opcode(!entry.started, last);
    wire::TxPacket& packet = batch.add(
        connection, {.opcode = opcode, .psn = entry.next_psn, .payload = data, .payload_size = size});
    if (!entry.started || last) packet.append(aeth);
    entry.address_or_original += size;
    entry.length -= size;
    entry.next_psn += 1;
    entry.started = true;
  }
  entry.pending = !last;
  entry.responded |= last;
  return true;
}

}  // namespace rdmapmd::transport
