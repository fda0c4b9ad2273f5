// A channel is one direction between a port's owner and a joined poll group. It is a ring in a memfd, and a
// Unix socket that passes the memfd, carries wake-ups, and hangs up when the peer exits.
#pragma once

#include <memory>
#include <optional>

#include "roce/share/frame_ring.h"
#include "roce/shm/file_descriptor.h"
#include "support/prefetch.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// A forked child does not inherit the mapping, so it must not unmap the address.
struct Unmap {
  void operator()(FrameRing* ring) const;
  unsigned generation = fork_generation();
};
using MappedRing = std::unique_ptr<FrameRing, Unmap>;

// The producer's end of a channel.
class TxChannel {
 public:
  // Creates the ring, and sends its memfd in a handshake. The peer need not be running.
  static std::optional<TxChannel> open(FileDescriptor socket, uint32_t own_slot);

  [[nodiscard]] int fd() const { return socket_.get(); }

  // The consumer index is untrusted. A reader that advances it too far only loses its own packets.
  bool has_room(uint64_t size) {
    if (producer_ + size - consumer_ > FrameRing::kSize)
      consumer_ = std::min(ring_->consumer.load(std::memory_order_acquire), producer_);
    return producer_ + size - consumer_ <= FrameRing::kSize;
  }

  // Returns room for a frame of up to FrameRing::kMaxFrame bytes, or null if the ring is full.
  uint8_t* add_frame(size_t size) {
    if (!has_room(FrameRing::kMaxRecord)) return nullptr;
    uint8_t* record = ring_->at(std::exchange(producer_, producer_ + FrameRing::record_size(size)));
    *reinterpret_cast<uint32_t*>(record) = static_cast<uint32_t>(size);
    return record + sizeof(uint32_t);
  }

  // Makes the records visible, and wakes a sleeping reader. With no fence between the store and the load, a
  // wake-up can be missed, so the reader keeps its first sleep short.
  void publish() {
    ring_->producer.store(producer_, std::memory_order_release);
    if (ring_->wake_up_requested.load(std::memory_order_relaxed) != 0) wake_reader();
    // Prefetches lines that the reader's cache still holds from the last pass over the ring. Nearer lines are
    // skipped, because the reader would pull them back.
    for (size_t line = 2; line < 4; ++line)
      prefetch_for_writing(&ring_->bytes[(producer_ + line * kCacheLine) & (FrameRing::kSize - 1)]);
  }

 private:
  TxChannel(FileDescriptor socket, MappedRing ring) : socket_(std::move(socket)), ring_(std::move(ring)) {}
  void wake_reader();

  FileDescriptor socket_;
  MappedRing ring_;
  uint64_t producer_ = 0;
  uint64_t consumer_ = 0;
};

// The consumer's end of a channel.
class RxChannel {
 public:
  explicit RxChannel(FileDescriptor socket) : socket_(std::move(socket)) {}

  [[nodiscard]] int fd() const { return socket_.get(); }
  // Returns the writer's slot, once the handshake has arrived.
  [[nodiscard]] std::optional<uint32_t> slot() const {
    return ring_ ? std::optional(writer_slot_) : std::nullopt;
  }
  [[nodiscard]] bool has_packets() const {
    return ring_ && ring_->producer.load(std::memory_order_acquire) != consumer_;
  }

  // Reads the handshake or a wake-up. Returns false if the peer has gone or has broken the protocol.
  bool read_socket();
  // Returns true if the request is new, so that the writer may not have seen it yet.
  bool request_wake_up() { return ring_ && ring_->wake_up_requested.exchange(1) == 0; }

  // Passes up to `limit` frames to `consume`, which must copy a frame before it checks it, and returns false
  // to leave it in the ring. Returns false if the ring is corrupt.
  template <class Consume>
  bool read_frames(uint32_t limit, Consume consume);

  bool ended = false;  // nothing more will be written

 private:
  bool receive_handshake();

  FileDescriptor socket_;
  MappedRing ring_;
  uint32_t writer_slot_ = 0;
  uint64_t consumer_ = 0;
};

template <class Consume>
bool RxChannel::read_frames(uint32_t limit, Consume consume) {
  const uint64_t producer = ring_->producer.load(std::memory_order_acquire);
  if (producer - consumer_ > FrameRing::kSize) return false;
  for (; consumer_ != producer && limit != 0; --limit) {
    const uint8_t* record = ring_->at(consumer_);
    const uint32_t size = *reinterpret_cast<const volatile uint32_t*>(record);
    if (size < sizeof(wire::Ethernet) || size > FrameRing::kMaxFrame ||
        FrameRing::record_size(size) > producer - consumer_)
      return false;
    if (!consume(std::span(record + sizeof size, size))) break;
    consumer_ += FrameRing::record_size(size);
  }
  ring_->consumer.store(consumer_, std::memory_order_release);
  return true;
}

}  // namespace rdmapmd::roce
