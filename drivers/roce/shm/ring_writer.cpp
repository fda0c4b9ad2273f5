#include "roce/shm/ring_writer.h"

#include <algorithm>
#include <ranges>
#include <vector>

namespace rdmapmd::roce {
namespace {

// The search for a free ring among Inbox::kExclusiveRings reads cache lines that other writers store to, so
// it is done seldom.
constexpr uint32_t kBatchesPerSearch = 64;
// A writer that finds so many shared rings full waits, so that a slow reader's memory is bounded.
constexpr uint32_t kMaxFullRings = 2;

}  // namespace

bool RingWriter::lock(uint32_t index) {
  Ring::Indexes& indexes = inbox_.indexes[index];
  GroupId unlocked = 0;
  if (indexes.writer.load(std::memory_order_relaxed) != 0 ||
      !indexes.writer.compare_exchange_strong(unlocked, self_))
    return false;
  is_locked_ = true;
  producer_ = indexes.producer.load(std::memory_order_relaxed) & -kCacheLine;
  if (std::exchange(index_, index) != index) {
    ring_ = &inbox_.ring(index);
    indexes_ = &indexes;
    const uint64_t so_far = written();
    end_of_own_ = consumer_ = consumer();
    offset_ = so_far - end_of_own_;
  }
  if ((inbox_.rings_used.load(std::memory_order_relaxed) >> index & 1) == 0) inbox_.rings_used |= 1U << index;
  return true;
}

RingWriter::Attempt RingWriter::try_ring(uint32_t index) {
  if (!lock(index)) return Attempt::locked;
  if (has_room()) return Attempt::acquired;
  release();
  return Attempt::full;
}

bool RingWriter::acquire() {
  if (is_locked_) {
    // If the indexes are corrupt, the reader needs this to repair them.
    indexes_->producer.store(producer_, std::memory_order_release);
    return has_room();
  }
  if (batches_to_wait_ != 0) {
    --batches_to_wait_;
  } else if (!has_unread()) {
    batches_to_wait_ = kBatchesPerSearch;
    for (uint32_t index = 0; index < Inbox::kExclusiveRings; ++index)
      if (try_ring(index) == Attempt::acquired) return true;
  }
  // Writers return to the first shared ring whenever they can, so that the others stay untouched.
  if (index_ == Inbox::kExclusiveRings && try_ring(index_) == Attempt::acquired) return true;
  if (has_unread()) return try_ring(index_) == Attempt::acquired;
  for (uint32_t index = Inbox::kExclusiveRings, full = 0; index < Inbox::kRings && full < kMaxFullRings;
       ++index) {
    const Attempt attempt = try_ring(index);
    if (attempt == Attempt::acquired) return true;
    full += attempt == Attempt::full ? 1 : 0;
  }
  return false;
}

bool RingWriter::may_acquire() const {
  if (is_locked_) return fits(producer_, consumer());
  return indexes_->writer.load(std::memory_order_relaxed) == 0 &&
         fits(indexes_->producer.load(std::memory_order_relaxed), consumer());
}

uint64_t RingWriter::progress_mark() const {
  return consumer() + inbox_.indexes[Inbox::kExclusiveRings].consumer;
}

bool RingWriter::release_if_idle() {
  if (!is_locked_ || std::exchange(written_when_idle_, written()) != written() || has_unread()) return false;
  release();
  batches_to_wait_ = 0;
  return true;
}

// The reader sets `is_reading` before it reads a record, and we load `is_reading` after marking our records
// as recalled. So if it is clear, no marked record will be executed. Records are marked newest first, so that
// a reader which starts meanwhile sees no gap in the PSNs.
RingWriter::Recalled RingWriter::recall(std::span<const uint32_t> qps) {
  const bool was_locked = is_locked_;
  std::vector<Record*> requests;
  requests.reserve(Ring::kSize / kCacheLine);
  if (inbox_.is_reading != 0 || !(was_locked || lock(index_))) return Recalled::nothing;
  for (uint64_t at = consumer(); is_before(at, end_of_own_) && requests.size() < requests.capacity();) {
    Record& record = ring_->at(at);
    if (record.stamp.load(std::memory_order_acquire) != (at ^ cookie_)) break;
    const Record::Packet packet = record.packet;
    const wire::OpcodeTraits traits = wire::traits_of(packet.bth.opcode);
    if (packet.source == self_ && packet.kind == Record::Kind::packet &&
        traits.service == wire::Service::rc && !wire::is_response(traits.operation) &&
        std::ranges::binary_search(qps, packet.bth.destination_qp()))
      requests.push_back(&record);
    at += Record::Layout(packet.kind, traits, packet.size).end;
  }
  for (Record* record : requests | std::views::reverse)
    std::atomic_ref(record->packet.kind).store(Record::Kind::recalled);
  const bool is_sure = inbox_.is_reading == 0;
  if (!was_locked) release();
  return is_sure ? Recalled::surely : Recalled::unless_being_read;
}

}  // namespace rdmapmd::roce
