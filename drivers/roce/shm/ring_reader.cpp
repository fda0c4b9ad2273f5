#include "roce/shm/ring_reader.h"

namespace rdmapmd::roce {
namespace {

// A writer has no fence between storing its record and loading `sleep`, so it can miss a new wake-up request.
// This bounds the delay.
constexpr transport::Time kShortSleep = std::chrono::milliseconds(1);

}  // namespace

// Skipped records are lost packets, which RC retransmits.
[[gnu::noinline]] void RingReader::skip_to_next_record(uint32_t index) {
  stats_.add(LinkStat::rx_drop_broken_ring);
  uint64_t& position = cursors_[index].position;
  const uint64_t producer = inbox_.indexes[index].producer & -kCacheLine;
  if (producer - position > Ring::kSize) position = producer - kCacheLine;
  do position += kCacheLine;
  while (position < producer && !has_record(index));
}

// A writer stores the producer index after its records. So the index may lag behind our position while the
// ring is locked, but at no other time.
void RingReader::inspect(const std::function<void(GroupId)>& on_writer) {
  for_each_ring([&](uint32_t index) {
    Ring::Indexes& indexes = inbox_.indexes[index];
    const uint64_t& position = cursors_[index].position;
    const GroupId writer = indexes.writer;
    const uint64_t behind = position - (indexes.producer & -kCacheLine);
    if (behind > (writer != 0 ? Ring::kSize : 0) && !has_record(index)) skip_to_next_record(index);
    if (indexes.consumer != position) indexes.consumer = position;
    if (writer != 0) on_writer(writer);
  });
}

void RingReader::unlock_for(GroupId writer) {
  for (uint32_t index = 0; index < Inbox::kRings; ++index) {
    Ring::Indexes& indexes = inbox_.indexes[index];
    if (indexes.writer != writer) continue;
    if (!has_record(index)) indexes.producer = cursors_[index].position;
    indexes.writer = 0;
  }
  inbox_.blocked_writers[slot_of(writer) / 64] &= ~(uint64_t{1} << slot_of(writer) % 64);
}

// A writer first sends the wake-up and then clears the request, so no wake-up is lost if it stops between the
// two. Each request has a new serial number, so that writer cannot clear a later request when it resumes.
RingReader::Time RingReader::request_wake_up(bool was_woken, bool is_short) {
  polls_ = 0;
  set_polling(false);
  const bool is_new =
      was_woken || sleep_.serial == 0 || inbox_.sleep.load() != sleep_ || (sleep_.is_short != 0) != is_short;
  if (is_new) inbox_.sleep = sleep_ = {(sleep_.serial % INT32_MAX + 1U) & INT32_MAX, is_short};
  bool has_records = false;
  for_each_ring([&](uint32_t index) {
    cursors_[index].next_poll = {};
    has_records |= has_record(index);
  });
  if (has_records) return {};
  return is_new || is_short ? kShortSleep : transport::kNever;
}

}  // namespace rdmapmd::roce
