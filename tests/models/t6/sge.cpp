#include "models/t6/sge.h"

#include <algorithm>

#include "models/t6/layout.h"

namespace rdmapmd::model::t6 {

namespace {

// The layout of a queue's segment of BAR 2.
constexpr size_t kSegment = 128, kDoorbellOffset = 8, kGtsOffset = 20, kWriteCombineOffset = 64;

}  // namespace

Message Message::of(uint8_t opcode, uint32_t id, size_t size) {
  return {Block(size).set({0, 1}, opcode).set({0, 4, 0, 24}, id)};
}

// Checks that the whole ring is mapped, and that it overlaps no queue that a mailbox command made. Only those
// queues are known to be still in use.
void Sge::check_ring(Extent ring, bool is_written) {
  for (size_t at = 0; at < ring.size; at += kPage) card_.locate(ring.address + at, is_written);
  card_.locate(ring.address + ring.size - 1, true);
  const auto check = [&](const auto& queues, auto size_of) {
    for (auto each = queues.begin(); each != queues.lower_bound(capabilities.rdma_queues.first); ++each)
      require(each->second.address >= ring.address + ring.size ||
                  ring.address >= each->second.address + size_of(each->second),
              "the ring at {:#x} overlaps that of queue {}", ring.address, each->first);
  };
  check(egress,
        [this](const EgressQueue& queue) { return (queue.slots + registers_.status_slots()) * kSlot; });
  check(ingress, [](const IngressQueue& queue) { return (queue.entries + 1) * kSlot; });
}

void Sge::make_egress(uint32_t number, EgressQueue::Kind kind, const Block& given, size_t at) {
  const uint32_t size = given[queue_config::kSize.after(at)];
  const uint64_t address = given.wide(queue_config::kAddress.after(at));
  require(size > registers_.status_slots() + 1 && size <= 65520 && address % 512 == 0,
          "an egress queue cannot have {} slots at {:#x}", size, address);
  require(!given.has(queue_config::kEqOnChip.after(at)), "the card has no memory for a queue on the chip");
  require(given[queue_config::kEqMaxBurst.after(at)] <= 3 &&
              given[queue_config::kEqMinBurst.after(at)] <= given[queue_config::kEqMaxBurst.after(at)],
          "an egress queue cannot have the fetch bursts {:#x}", given[queue_config::kEqBursts.after(at)]);
  check_ring({address, size * kSlot}, false);
  if (egress.contains(number)) free_egress(number);
  // A driver orders its stores alike all around a ring, so the first page shows enough.
  card_.watch({address, std::min((size - registers_.status_slots()) * kSlot, kPage)});
  const bool has_status = given[queue_config::kEqUpdatesStatusPage.after(at)] != 0;
  egress.emplace(
      number,
      EgressQueue{.kind = kind,
                  .address = address,
                  .slots = size - registers_.status_slots(),
                  .ingress = given[queue_config::kEqIqId.after(at)],
                  .report_every = has_status ? 1U << given[queue_config::kEqFlushThreshold.after(at)] : 0});
}

void Sge::free_egress(uint32_t number) {
  card_.forget({egress.at(number).address, kSlot});
  egress.erase(number);
}

uint32_t Sge::relative(uint32_t absolute) const {
  const uint32_t number = absolute - capabilities.absolute_iq_offset;
  require(capabilities.ingress_queues.has(number) && ingress.contains(number),
          "no ingress queue has the absolute id {}", absolute);
  return number;
}

IngressQueue& Sge::make_ingress(uint32_t number, const Block& given, size_t at) {
  const uint32_t size = given[queue_config::kSize.after(at)],
                 entry_size = 16U << given[queue_config::kIqEntrySize.after(at)];
  const uint64_t address = given.wide(queue_config::kAddress.after(at));
  require(size != 0 && size % 16 == 0 && size <= 65520 && address % 512 == 0,
          "an ingress queue cannot have {} entries at {:#x}", size, address);
  require(entry_size == 64, "the model has only entries of 64 bytes");
  require(!ingress.contains(number), "ingress queue {} exists already", number);
  require(given[queue_config::kIqDelivery.after(at)] == 1,
          "the model tells of new entries only by interrupts");
  check_ring({address, size_t{size} * entry_size}, true);
  return ingress
      .emplace(number,
               IngressQueue{address, size - 1, entry_size, given[queue_config::kIqInterruptIndex.after(at)]})
      .first->second;
}

void Sge::write_doorbell_page(size_t offset, unsigned size, uint64_t value) {
  const auto word = static_cast<uint32_t>(value);
  const size_t page_size = size_t{1} << registers_.log_page_size();
  const size_t in_segment = offset % kSegment, segment = offset % page_size / kSegment;
  const uint32_t log_per_page =
      in_segment == kGtsOffset ? capabilities.log_ingress_per_page : capabilities.log_egress_per_page;
  const uint32_t relative_qid = in_segment == kDoorbellOffset ? word >> 15
                                : in_segment == kGtsOffset    ? word >> 16
                                                              : 0;
  require((segment + relative_qid) >> log_per_page == 0, "a doorbell at {:#x} names a queue of another page",
          offset);
  const auto number = static_cast<uint32_t>((offset / page_size << log_per_page) + segment + relative_qid);
  if (in_segment == kDoorbellOffset && size == 4) return ring(number, word & 0x7fff);
  if (in_segment == kGtsOffset && size == 4) return write_gts(number, word);
  EgressQueue& queue = look_up(egress, number, "egress queue");
  write_burst(queue, in_segment, size, value);
  if (queue.combined_bytes == 0) ring(number, 1);
}

// The burst is a copy of the ring's next slot, since the card may fetch that instead.
void Sge::write_burst(EgressQueue& queue, size_t offset, unsigned size, uint64_t value) {
  require(offset == kWriteCombineOffset + queue.combined_bytes && queue.kind != EgressQueue::Kind::free_list,
          "{} bytes are written at {:#x} of a segment", size, offset);
  require(!drops_split_bursts_, "a write-combined WR arrives in pieces of {} bytes, and is dropped", size);
  const Block slot = card_.dma_read(queue.address_of(queue.read_ahead.size()), kSlot);
  require(queue.combined_bytes >= 16 * slot[fw_wr::kLen16] ||
              std::memcmp(&slot.bytes[queue.combined_bytes], &value, size) == 0,
          "a write-combined WR differs from the next slot");
  queue.combined_bytes = (queue.combined_bytes + size) % kSlot;
}

void Sge::ring(uint32_t number, uint32_t slots) {
  EgressQueue& queue = look_up(egress, number, "egress queue");
  require(slots <= 0x1fff, "a T6's doorbell has no priority or type bit");
  require(queue.combined_bytes == 0, "a doorbell interrupts a write-combined WR");
  require(queue.read_ahead.size() + slots < queue.slots, "egress queue {} is rung past its size", number);
  for (uint32_t i = 0; i < slots; ++i) {
    const uint64_t address = queue.address_of(queue.read_ahead.size());
    card_.require_published({address, kSlot}, "an egress queue");
    queue.read_ahead.push_back(card_.dma_read(address, kSlot));
  }
  using enum EgressQueue::Kind;
  if (queue.kind != free_list && queue.kind != send && queue.kind != receive) rung.push_back(number);
}

void Sge::write_gts(uint32_t number, uint32_t value) {
  constexpr uint32_t kNoTimer = 7;
  IngressQueue& queue = look_up(ingress, number, "ingress queue");
  require((value & 0xfff) <= queue.unreleased, "ingress queue {} is given back more than it used", number);
  queue.unreleased -= value & 0xfff;
  if ((value >> 13 & 7) == kNoTimer) return;
  queue.armed =
      queue.is_cq && (value >> 12 & 1) != 0 ? IngressQueue::Armed::solicited : IngressQueue::Armed::any;
  if (queue.armed == IngressQueue::Armed::any && queue.unreleased != 0) interrupt(number, queue);
}

Block Sge::take_slot(EgressQueue& queue) {
  Block slot = std::move(queue.read_ahead.front());
  card_.require_unchanged(queue.address_of(0), slot, "a slot of an egress queue");
  queue.read_ahead.pop_front();
  queue.next = (queue.next + 1) % queue.slots;
  ++queue.unreported;
  return slot;
}

std::optional<Block> Sge::fetch(uint32_t number) {
  EgressQueue& queue = egress.at(number);
  if (queue.read_ahead.empty()) return std::nullopt;
  const size_t size = size_t{16} * queue.read_ahead.front()[fw_wr::kLen16];
  require(size != 0 && size <= 512, "a WR of egress queue {} has {} bytes", number, size);
  if (size > queue.read_ahead.size() * kSlot) return std::nullopt;
  Block wr;
  while (wr.bytes.size() < size) append(wr.bytes, take_slot(queue).bytes);
  wr.bytes.resize(size);
  if (queue.report_every == 0) return wr;
  if (queue.unreported >= queue.report_every || wr.has(fw_wr::kUpdateStatus)) {
    card_.dma_write(queue.address + queue.slots * kSlot,
                    Block(8).set({0, 4}, number).set({4, 2}, queue.next).bytes);
    queue.unreported = 0;
  }
  if (wr.has(fw_wr::kUpdateByCpl)) deliver(queue.ingress, Message::of(CPL_SGE_EGR_UPDATE, number));
  return wr;
}

void Sge::deliver(uint32_t number, Message message) {
  IngressQueue& queue = look_up(ingress, number, "ingress queue");
  require(!queue.is_cq && (message.payload.empty() || queue.free_list), "ingress queue {} cannot take that",
          number);
  queue.backlog.push_back(std::move(message));
  drain(queue);
}

void Sge::drain(IngressQueue& queue) {
  constexpr uint8_t kRspFlBuffer = 0, kRspCpl = 1, kRspInterrupt = 2;
  for (; !queue.backlog.empty() && queue.unreleased + 1 < queue.entries; queue.backlog.pop_front()) {
    const auto& [header, payload, notified] = queue.backlog.front();
    const auto length = fill_buffers(queue, payload);
    if (!length) return;
    Block entry(queue.entry_size);
    if (!notified) entry.set({0, 1}, header[{0, 1}]);
    std::ranges::copy(header.bytes, &entry.bytes[8]);
    entry.set({52, 4}, notified.value_or(*length));
    write_entry(queue, entry, notified ? kRspInterrupt : payload.empty() ? kRspCpl : kRspFlBuffer);
    if (queue.armed != IngressQueue::Armed::no) interrupt(0, queue);
  }
}

// Copies a payload to free-list buffers. Returns the length field of the ingress queue's entry, whose top bit
// says that the payload starts a new buffer. Returns nothing if the free list has too few buffers.
std::optional<uint32_t> Sge::fill_buffers(IngressQueue& queue, const Bytes& payload) {
  const auto length = static_cast<uint32_t>(payload.size());
  const auto write = [&](Extent room, std::span<const uint8_t> bytes) {
    card_.dma_write(room.address, bytes);
    const size_t used =
        std::min((bytes.size() + registers_.packing_boundary() - 1) & -size_t{registers_.packing_boundary()},
                 room.size);
    if (queue.packs) queue.rest_of_buffer = {room.address + used, room.size - used};
  };
  if (payload.empty()) return 0;
  if (length <= queue.rest_of_buffer.size) return write(queue.rest_of_buffer, payload), length;
  const uint32_t size = registers_.read(Registers::kFlBufferSize0);
  EgressQueue& list = egress.at(*queue.free_list);
  while (queue.buffers.size() * size < length) {
    if (list.read_ahead.empty()) return std::nullopt;
    const Block slot = take_slot(list);
    for (size_t at = 0; at < kSlot; at += 8) queue.buffers.push_back(slot.wide({at, 8}));
  }
  for (size_t at = 0; at < length; at += size, queue.buffers.pop_front()) {
    require(queue.buffers.front() % 32 == 0, "only SGE_FL_BUFFER_SIZE0 is modelled");
    write({queue.buffers.front(), size}, std::span(payload).subspan(at, std::min<size_t>(size, length - at)));
  }
  return 1U << 31 | length;
}

void Sge::write_entry(IngressQueue& queue, Block entry, uint8_t type) {
  entry.bytes.resize(queue.entry_size - 7);
  entry.bytes.back() = static_cast<uint8_t>((queue.generation ? 0x80 : 0) | type << 4);
  card_.dma_write_entry(queue.address + uint64_t{queue.next} * queue.entry_size, entry.bytes);
  ++queue.unreleased;
  queue.next = (queue.next + 1) % queue.entries;
  queue.generation ^= queue.next == 0;
}

void Sge::complete(uint32_t cq, const Block& entry, bool solicited) {
  IngressQueue& queue = look_up(ingress, cq, "CQ");
  write_entry(queue, entry, 1);
  if (queue.armed == IngressQueue::Armed::any || (queue.armed == IngressQueue::Armed::solicited && solicited))
    interrupt(cq, queue);
}

void Sge::interrupt(uint32_t number, IngressQueue& queue) {
  queue.armed = IngressQueue::Armed::no;
  if (queue.is_cq)
    deliver(queue.target, {.header = Block(), .notified = number});
  else
    card_.signal(queue.target);
}

void Sge::step() {
  for (auto each = ingress.begin(); each != ingress.end() && capabilities.ingress_queues.has(each->first);
       ++each)
    drain(each->second);
}

// SQs and RQs do not count: the card uses them only while their QP is connected, and is never told when they
// are freed.
bool Sge::holds(uint64_t address, size_t size) const {
  const auto inside = [&](const auto& each) { return each.second.address - address < size; };
  return std::ranges::any_of(ingress, inside) || std::ranges::any_of(egress, [&](const auto& each) {
           return each.second.kind != EgressQueue::Kind::send &&
                  each.second.kind != EgressQueue::Kind::receive && inside(each);
         });
}

}  // namespace rdmapmd::model::t6
