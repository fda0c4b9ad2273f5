#pragma once

#include "roce/shm/inbox.h"
#include "support/prefetch.h"

namespace rdmapmd::roce {

// Writes packets into one peer's inbox. It moves to another ring only when all that it wrote has been read,
// so its packets stay in order.
class RingWriter : NonMovable {
 public:
  RingWriter(Inbox& inbox, uint64_t cookie, GroupId self) : inbox_(inbox), cookie_(cookie), self_(self) {}

  // Gets a ring with room for a batch. Unless it returns false, publish() must follow.
  bool acquire();
  // A hint that acquire() would succeed, which takes no lock.
  [[nodiscard]] bool may_acquire() const;

  // Throws MemoryFault, and has then written nothing.
  void write(const wire::TxPacket& packet, Record::Kind kind = Record::Kind::packet) {
    const wire::OpcodeTraits traits = wire::traits_of(packet.bth.opcode);
    const Record::Layout layout(kind, traits, packet.size);
    Record& record = ring_->at(producer_);
    // In a burst of small records, publish() has not prefetched far enough.
    prefetch_record(producer_ + 16 * kCacheLine);
    record.packet.source = self_;
    record.packet.size = packet.size;
    record.packet.kind = kind;
    copy_words(&record.packet.bth, &packet.bth, sizeof packet.bth);
    copy_words(&record.packet.extension, &packet.extension, traits.extension_size);
    if (Record::has_datagram_headers(kind, traits))
      packet.route->write(record.at(layout.datagram_headers), wire::frame_size(packet));
    packet.copy_payload(record.at(layout.payload));
    record.stamp.store(producer_ ^ cookie_, std::memory_order_release);
    end_of_own_ = producer_ += layout.end;
  }

  // Ends a batch. Returns true if the next one may be written without acquire().
  bool publish() {
    indexes_->producer.store(producer_, std::memory_order_release);
    if (index_ >= Inbox::kExclusiveRings) {
      release();
      return false;
    }
    // Prefetches lines that the reader's cache still holds from the last pass over the ring. Nearer lines are
    // skipped, because the reader would pull them back.
    prefetch_record(producer_ + 2 * kCacheLine);
    return has_room();
  }
  // Unlocks the ring that this writer keeps between batches, if nothing was written since the last call.
  // Returns true if it did.
  bool release_if_idle();

  [[nodiscard]] bool has_unread() const { return is_before(consumer(), end_of_own_); }
  // Positions up to which we have written and the peer has read. They stay comparable when this writer moves
  // to another ring.
  [[nodiscard]] uint64_t written() const { return end_of_own_ + offset_; }
  [[nodiscard]] uint64_t read() const {
    const uint64_t position = consumer();
    return (is_before(position, end_of_own_) ? position : end_of_own_) + offset_;
  }
  // Changes whenever the reader takes a record from the rings that a blocked writer waits for.
  [[nodiscard]] uint64_t progress_mark() const;

  // Takes back our unread requests to the given QPs, which are sorted. Throws std::bad_alloc.
  enum class Recalled : uint8_t { nothing, surely, unless_being_read };
  Recalled recall(std::span<const uint32_t> qps);

 private:
  enum class Attempt : uint8_t { acquired, locked, full };

  // Headers have just been stored word by word. A wider load could not be forwarded from those stores, and
  // would wait for every earlier one, including those that miss in the ring.
  static void copy_words(void* to, const void* from, size_t size) {
#pragma GCC unroll 3
    for (size_t at = 0; at < size; at += sizeof(uint32_t)) {
      uint32_t word = 0;
      std::memcpy(&word, static_cast<const uint8_t*>(from) + at, sizeof word);
      asm("" : "+r"(word));
      std::memcpy(static_cast<uint8_t*>(to) + at, &word, sizeof word);
    }
  }
  void prefetch_record(uint64_t position) const {
    prefetch_for_writing(&ring_->at(position));
    prefetch_for_writing(&ring_->at(position + kCacheLine));
  }
  static bool is_before(uint64_t position, uint64_t other) {
    return static_cast<int64_t>(other - position) > 0;
  }
  [[nodiscard]] uint64_t consumer() const { return indexes_->consumer.load(std::memory_order_acquire); }
  // The consumer index is untrusted. A reader that advances it too far only loses its own packets.
  bool has_room() {
    if (fits(producer_, consumer_)) return true;
    consumer_ = consumer();
    if (is_before(producer_, consumer_)) consumer_ = producer_;
    return fits(producer_, consumer_);
  }
  static bool fits(uint64_t producer, uint64_t consumer) {
    return producer - consumer <= Ring::kSize - Ring::kBatchRoom;
  }
  bool lock(uint32_t index);
  Attempt try_ring(uint32_t index);
  void release() {
    is_locked_ = false;
    indexes_->writer.store(0, std::memory_order_release);
  }

  Inbox& inbox_;
  const uint64_t cookie_;
  const GroupId self_;
  uint32_t index_ = Inbox::kExclusiveRings;
  Ring* ring_ = &inbox_.ring(index_);
  Ring::Indexes* indexes_ = &inbox_.indexes[index_];
  // Positions in that ring: where the next record goes, where our last record ends, and the cached consumer
  // index.
  uint64_t producer_ = 0, end_of_own_ = 0, consumer_ = 0;
  uint64_t offset_ = 0;
  uint64_t written_when_idle_ = 0;
  uint32_t batches_to_wait_ = 0;  // before it next looks for a ring to keep
  bool is_locked_ = false;
};

}  // namespace rdmapmd::roce
