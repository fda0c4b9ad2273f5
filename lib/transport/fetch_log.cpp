#include "transport/fetch_log.h"

#include <bit>

namespace rdmapmd::transport {

void FetchLog::reset(uint8_t depth) {
  entries_.assign(depth == 0 ? 0 : std::bit_ceil(depth), {});
  accepted_ = answering_ = 0;
}

void FetchLog::add_read(wire::Psn psn, uint32_t msn, PdId pd, const wire::Reth& reth, uint32_t packets) {
  add({.address_or_original = reth.address,
       .pd = pd,
       .rkey = reth.rkey,
       .length = reth.length,
       .first = psn,
       .packets = packets,
       .next = psn,
       .msn = msn});
}

void FetchLog::add_atomic(wire::Psn psn, uint32_t msn, uint64_t original) {
  add({.address_or_original = original,
       .first = psn,
       .packets = 1,
       .next = psn,
       .msn = msn,
       .kind = Kind::atomic});
}

// It is answered as an empty read is.
void FetchLog::add_atomic_write(wire::Psn psn, uint32_t msn) {
  add({.first = psn, .packets = 1, .next = psn, .msn = msn, .kind = Kind::atomic_write});
}

void FetchLog::add(const Entry& entry) {
  // The oldest entry may be pending again because of a stale duplicate. A new request shows that it was that.
  if (accepted_ - answering_ == entries_.size()) ++answering_;
  Entry& added = at(accepted_++) = entry;
  added.pending = true;
  added.answered = false;
}

void FetchLog::repeat(const wire::Packet& request, const Connection& connection) {
  const wire::Psn psn = request.bth().psn();
  for (uint32_t age = 1; age <= entries_.size(); ++age) {
    Entry& entry = at(accepted_ - age);
    const uint32_t index = psn - entry.first;
    if (index >= entry.packets) continue;
    if ((entry.kind == Kind::read) != (request.traits.operation == wire::Operation::read)) return;
    if (entry.kind == Kind::read) {
      const auto& reth = request.extension<wire::Reth>();
      if (connection.packets_for(reth.length) != entry.packets - index) return;
      entry.address_or_original = reth.address;
      entry.rkey = reth.rkey;
      entry.length = reth.length;
    }
    entry.next = psn;
    entry.pending = true;
    entry.started = false;
    if (age > accepted_ - answering_) answering_ = accepted_ - age;
    return;
  }
}

std::optional<wire::Psn> FetchLog::fill(Batch& batch, const Connection& connection, uint32_t limit) {
  while (has_output()) {
    Entry& entry = at(answering_);
    if (!entry.pending) {
      ++answering_;
    } else if (limit-- == 0 || batch.full()) {
      break;
    } else if (!answer(entry, batch, connection)) {
      // A stale duplicate must not fail the QP just because the application has finished with the region.
      if (!entry.answered) return entry.next;
      entry.pending = false;
    }
  }
  return std::nullopt;
}

bool FetchLog::answer(Entry& entry, Batch& batch, const Connection& connection) {
  const auto aeth = wire::Aeth::of(wire::Syndrome::ack(), entry.msn);
  const uint32_t size = std::min(connection.mtu(), entry.length);
  const bool last = size == entry.length;
  if (entry.kind == Kind::atomic) {
    batch.add(connection, {.opcode = wire::Opcode::atomic_acknowledge, .psn = entry.next})
        .append(wire::AtomicAck{aeth, entry.address_or_original});
  } else {
    const uint8_t* data = connection.keys.translate_remote(
        entry.pd, connection.number, entry.rkey, entry.address_or_original, size, IBV_ACCESS_REMOTE_READ);
    if (data == nullptr && size != 0) return false;
    const wire::Opcode opcode = wire::read_response_opcode(!entry.started, last);
    wire::TxPacket& packet =
        batch.add(connection, {.opcode = opcode, .psn = entry.next, .payload = data, .payload_size = size});
    if (!entry.started || last) packet.append(aeth);
    entry.address_or_original += size;
    entry.length -= size;
    entry.next += 1;
    entry.started = true;
  }
  entry.pending = !last;
  entry.answered |= last;
  return true;
}

}  // namespace rdmapmd::transport
