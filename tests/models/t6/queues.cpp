#include "models/t6/queues.h"

#include <algorithm>

namespace rdmapmd::model::t6 {

Message Message::of(uint8_t opcode, uint32_t id, size_t size) {
  return {Block(size).set({0, 1}, opcode).set({0, 4, 0, 24}, id)};
}

void Queues::make_egress(uint32_t number, Egress::Kind kind, const Block& given, size_t at) {
  const uint32_t size = given[{at + 22, 2}];
  const uint64_t address = given.wide({at + 24, 8});
  require(size > registers_.status_slots() + 1 && size <= 65520 && address % 512 == 0,
          "an egress queue cannot have {} slots at {:#x}", size, address);
  card_.locate(address + size * kSlot - 1, true);
  const bool has_status = given[{at + 16, 4, 21, 1}] != 0;
  egress.insert_or_assign(number, Egress{.kind = kind,
                                         .address = address,
                                         .slots = size - registers_.status_slots(),
                                         .ingress = given[{at + 18, 2}],
                                         .report_every = has_status ? 1U << given[{at + 20, 4, 16, 3}] : 0});
}

Ingress& Queues::make_ingress(uint32_t number, const Block& given, size_t at) {
  const uint32_t size = given[{at + 22, 2}], entry_size = 16U << given[{at + 20, 2, 0, 2}];
  const uint64_t address = given.wide({at + 24, 8});
  require(size != 0 && size % 16 == 0 && size <= 65520 && address % 512 == 0,
          "an ingress queue cannot have {} entries at {:#x}", size, address);
  require(entry_size == 64, "the model has only entries of 64 bytes");
  require(!ingress.contains(number), "ingress queue {} exists already", number);
  card_.locate(address + uint64_t{size} * entry_size - 1, true);
  return ingress.emplace(number, Ingress{address, size - 1, entry_size, given[{at + 16, 4, 0, 12}]})
      .first->second;
}

void Queues::write_doorbell_page(size_t offset, unsigned size, uint64_t value) {
  constexpr size_t kSegment = 128, kDoorbell = 8, kRelease = 20, kCombined = 64;
  const auto word = static_cast<uint32_t>(value);
  const size_t place = offset % kSegment, segment = offset % kPage / kSegment;
  const uint32_t named = place == kDoorbell ? word >> 15 : place == kRelease ? word >> 16 : 0;
  require((segment + named) >> log_per_page_ == 0, "a doorbell at {:#x} names a queue of another page",
          offset);
  const auto number = static_cast<uint32_t>((offset / kPage << log_per_page_) + segment + named);
  if (place == kDoorbell && size == 4) return ring(number, word & 0x1fff);
  if (place == kRelease && size == 4) return release(number, word);
  Egress& queue = look_up(egress, number, "egress queue");
  require(place == kCombined + queue.combined_bytes, "{} bytes are written at {:#x} of a segment", size,
          place);
  if (queue.combined_bytes == 0) {
    const Block slot =
        card_.dma_read(queue.address + (queue.next + queue.credits) % queue.slots * kSlot, size);
    require(std::memcmp(slot.bytes.data(), &value, size) == 0, "a combined write is not the next slot's");
  }
  queue.combined_bytes = (queue.combined_bytes + size) % kSlot;
  if (queue.combined_bytes == 0) ring(number, 1);
}

void Queues::ring(uint32_t number, uint32_t slots) {
  Egress& queue = look_up(egress, number, "egress queue");
  queue.credits += slots;
  require(queue.credits < queue.slots, "egress queue {} is rung past its size", number);
  using enum Egress::Kind;
  if (queue.kind != free_list && queue.kind != send && queue.kind != receive) rung.push_back(number);
}

void Queues::release(uint32_t number, uint32_t value) {
  constexpr uint32_t kNoTimer = 7;
  Ingress& queue = look_up(ingress, number, "ingress queue");
  require((value & 0xfff) <= queue.unreleased, "ingress queue {} is given back more than it used", number);
  queue.unreleased -= value & 0xfff;
  if ((value >> 13 & 7) == kNoTimer) return;
  queue.armed = queue.is_cq && (value >> 12 & 1) != 0 ? Ingress::Armed::solicited : Ingress::Armed::any;
  if (queue.armed == Ingress::Armed::any && queue.unreleased != 0) interrupt(number, queue);
}

Block Queues::take_slot(Egress& queue) {
  const uint64_t address = queue.address + queue.next * kSlot;
  queue.next = (queue.next + 1) % queue.slots;
  --queue.credits;
  ++queue.unreported;
  return card_.dma_read(address, kSlot);
}

std::optional<Block> Queues::fetch(uint32_t number) {
  Egress& queue = egress.at(number);
  if (queue.credits == 0) return std::nullopt;
  const size_t size = size_t{16} * card_.dma_read(queue.address + queue.next * kSlot, 8)[{7, 1}];
  require(size != 0 && size <= 512, "a request of egress queue {} has {} bytes", number, size);
  if (size > queue.credits * kSlot) return std::nullopt;
  Block request;
  while (request.bytes.size() < size) append(request.bytes, take_slot(queue).bytes);
  request.bytes.resize(size);
  if (queue.report_every == 0) return request;
  if (queue.unreported >= queue.report_every || request.has({4, 4, 30, 1})) {
    card_.dma_write(queue.address + queue.slots * kSlot,
                    Block(8).set({0, 4}, number).set({4, 2}, queue.next).bytes);
    queue.unreported = 0;
  }
  if (request.has({4, 4, 31, 1})) deliver(queue.ingress, Message::of(0xa5, number));
  return request;
}

void Queues::deliver(uint32_t number, Message message) {
  Ingress& queue = look_up(ingress, number, "ingress queue");
  require(!queue.is_cq && (message.payload.empty() || queue.free_list), "ingress queue {} cannot take that",
          number);
  queue.backlog.push_back(std::move(message));
  drain(queue);
}

void Queues::drain(Ingress& queue) {
  constexpr uint8_t kInBuffers = 0, kInEntry = 1, kNotification = 2;
  for (; !queue.backlog.empty() && queue.unreleased + 1 < queue.entries; queue.backlog.pop_front()) {
    const auto& [header, payload, notified] = queue.backlog.front();
    if (!place(queue, payload)) return;
    Block entry(queue.entry_size);
    if (!notified) entry.set({0, 1}, header[{0, 1}]);
    std::ranges::copy(header.bytes, &entry.bytes[8]);
    entry.set({52, 4}, notified.value_or(payload.empty() ? 0 : 1U << 31 | payload.size()));
    write_entry(queue, entry, notified ? kNotification : payload.empty() ? kInEntry : kInBuffers);
    if (queue.armed != Ingress::Armed::no) interrupt(0, queue);
  }
}

// Each message begins a buffer, as it may also where the queue allows packing.
bool Queues::place(Ingress& queue, const Bytes& payload) {
  if (payload.empty()) return true;
  const uint32_t size = registers_.read(Registers::kBufferSizes);
  Egress& list = egress.at(*queue.free_list);
  while (queue.buffers.size() * size < payload.size()) {
    if (list.credits == 0) return false;
    const Block slot = take_slot(list);
    for (size_t at = 0; at < kSlot; at += 8) queue.buffers.push_back(slot.wide({at, 8}));
  }
  for (size_t at = 0; at < payload.size(); at += size, queue.buffers.pop_front()) {
    require(queue.buffers.front() % 32 == 0, "the model has only the first size of buffer");
    card_.dma_write(queue.buffers.front(),
                    std::span(payload).subspan(at, std::min<size_t>(size, payload.size() - at)));
  }
  return true;
}

void Queues::write_entry(Ingress& queue, Block entry, uint8_t type) {
  entry.bytes.resize(queue.entry_size - 7);
  entry.bytes.back() = static_cast<uint8_t>((queue.generation ? 0x80 : 0) | type << 4);
  card_.dma_write(queue.address + uint64_t{queue.next} * queue.entry_size, entry.bytes);
  ++queue.unreleased;
  queue.next = (queue.next + 1) % queue.entries;
  queue.generation ^= queue.next == 0;
}

void Queues::complete(uint32_t cq, const Block& entry, bool solicited) {
  Ingress& queue = look_up(ingress, cq, "CQ");
  write_entry(queue, entry, 1);
  if (queue.armed == Ingress::Armed::any || (queue.armed == Ingress::Armed::solicited && solicited))
    interrupt(cq, queue);
}

void Queues::interrupt(uint32_t number, Ingress& queue) {
  queue.armed = Ingress::Armed::no;
  if (queue.is_cq)
    deliver(queue.target, {.header = Block(), .notified = number});
  else
    card_.signal(queue.target);
}

void Queues::step() {
  for (auto each = ingress.begin(); each != ingress.end() && kIngressQueues.has(each->first); ++each)
    drain(each->second);
}

// The card uses the queues of a QP only while it is connected, and is never told of their end.
bool Queues::holds(uint64_t address, size_t size) const {
  const auto inside = [&](const auto& each) { return each.second.address - address < size; };
  return std::ranges::any_of(ingress, inside) || std::ranges::any_of(egress, [&](const auto& each) {
           return each.second.kind != Egress::Kind::send && each.second.kind != Egress::Kind::receive &&
                  inside(each);
         });
}

}  // namespace rdmapmd::model::t6
