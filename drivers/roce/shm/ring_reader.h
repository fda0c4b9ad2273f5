#pragma once

#include <bit>

#include "roce/shm/inbox.h"
#include "roce/stats.h"
#include "support/prefetch.h"

namespace rdmapmd::roce {

// Reads the rings of a poll group's own inbox, and tells writers whether the group polls or sleeps.
class RingReader : NonMovable {
 public:
  using Time = transport::Time;

  RingReader(Inbox& inbox, Counters<LinkStat>& stats)
      : inbox_(inbox), cookie_(inbox.description.cookie), stats_(stats) {}

  // Calls `consume(header, packet)` for a burst of each ring's records.
  template <class Consume>
  void poll(Time now, Consume consume) {
    note_poll(now);
    for_each_ring([&](uint32_t index) {
      Cursor& cursor = cursors_[index];
      if (cursor.next_poll > now) return;
      const bool was_empty = std::exchange(cursor.is_empty, !has_record(index));
      // If a busy-polling reader finds a record in a ring that was empty, it reads only that one. A second
      // seldom follows at once, and checking for it costs a cache miss.
      if (!cursor.is_empty) read(index, was_empty && polls_ >= kBusyPolls ? 1 : config::kBurst, now, consume);
    });
  }
  // Like poll(), but consumes every record in the rings.
  template <class Consume>
  void drain(Time now, Consume consume) {
    for_each_ring([&](uint32_t index) { read(index, Ring::kSize / kCacheLine, now, consume); });
  }

  // Repairs rings that a faulty writer has broken, and passes the holder of each lock to `on_writer`.
  void inspect(const std::function<void(GroupId)>& on_writer);
  // Unlocks the rings of a writer that has gone, after drain().
  void unlock_for(GroupId writer);

  // True just after a stream of packets. More are likely to follow, and waking us would cost their writer
  // more than a few extra polls cost us.
  [[nodiscard]] bool expects_more(Time now) const { return now < stream_until_; }
  // Asks writers for a wake-up, and returns how long the group may sleep. `was_woken` says that one has come.
  Time request_wake_up(bool was_woken, bool is_short);

 private:
  // Polling a record that is being written takes its cache line from the writer, which stalls. So a reader
  // that has drained a stream, which is this many packets or more, waits a little before it polls that ring
  // again.
  static constexpr uint32_t kStreamThreshold = 3;
  static constexpr Time kStreamPollDelay = std::chrono::microseconds(1);
  static constexpr Time kStreamPause = std::chrono::microseconds(20);
  // The group counts as polling after so many polls with no longer gap than this.
  static constexpr uint32_t kBusyPolls = 16;
  static constexpr Time kMaxPollGap = std::chrono::microseconds(5);

  struct Cursor {
    uint64_t position = 0;
    Time next_poll{};
    bool is_empty = false;  // at the last poll
  };

  template <class Visit>
  void for_each_ring(Visit visit) {
    used_ |= inbox_.rings_used.load(std::memory_order_acquire);
    for (uint32_t left = used_; left != 0; left &= left - 1)
      visit(static_cast<uint32_t>(std::countr_zero(left)));
  }
  [[nodiscard]] bool has_record(uint32_t index) const {
    const uint64_t position = cursors_[index].position;
    // Most small messages take two lines, and this lets their misses overlap.
    prefetch_for_reading(inbox_.ring(index).at(position).at(kCacheLine));
    return inbox_.ring(index).at(position).stamp.load(std::memory_order_acquire) == (position ^ cookie_);
  }
  // A writer may also clear Inbox::is_polling, so it is set again now and then.
  void note_poll(Time now) {
    polls_ = now - std::exchange(last_poll_, now) > kMaxPollGap ? 0 : polls_ + 1;
    if (polls_ == 0 || polls_ % 1024 == kBusyPolls) [[unlikely]]
      set_polling(polls_ != 0);
  }
  void set_polling(bool is_polling) {
    if ((inbox_.is_polling.load(std::memory_order_relaxed) != 0) != is_polling)
      inbox_.is_polling.store(is_polling ? 1 : 0, std::memory_order_relaxed);
  }
  template <class Consume>
  void read(uint32_t index, uint32_t limit, Time now, Consume consume);
  void skip_to_next_record(uint32_t index);

  Inbox& inbox_;
  const uint64_t cookie_;
  Counters<LinkStat>& stats_;
  uint32_t used_ = 0;
  uint32_t polls_ = 0;
  Time last_poll_{}, stream_until_{};
  Inbox::Sleep sleep_{};  // the latest request
  std::array<Cursor, Inbox::kRings> cursors_;
};

// Headers are copied before they are checked, since the writer can still change them.
template <class Consume>
[[gnu::noinline, gnu::flatten]] void RingReader::read(uint32_t index, uint32_t limit, Time now,
                                                      Consume consume) {
  Cursor& cursor = cursors_[index];
  Record::DatagramHeaders datagram_headers{};
  uint32_t count = 0;
  inbox_.is_reading = 1;
  for (; count != limit && has_record(index); ++count) {
    Record& record = inbox_.ring(index).at(cursor.position);
    const Record::Packet header = record.packet;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const wire::OpcodeTraits traits = wire::traits_of(header.bth.opcode);
    const Record::Layout layout(header.kind, traits, header.size);
    if (header.size > Record::kMaxPayload || header.bth.pkey != wire::kDefaultPkey) [[unlikely]] {
      skip_to_next_record(index);
      continue;
    }
    if (Record::has_datagram_headers(header.kind, traits))
      std::memcpy(datagram_headers.data(), record.at(layout.datagram_headers), sizeof datagram_headers);
    consume(header, wire::Packet{&datagram_headers[sizeof(wire::Ethernet)], nullptr, &header.bth,
                                 record.at(layout.payload), header.size, traits});
    cursor.position += layout.end;
  }
  inbox_.indexes[index].consumer.store(cursor.position, std::memory_order_release);
  inbox_.is_reading.store(0, std::memory_order_release);
  if (count < kStreamThreshold) return;
  stream_until_ = now + kStreamPause;
  if (count < limit) cursor.next_poll = now + kStreamPollDelay;
}

}  // namespace rdmapmd::roce
