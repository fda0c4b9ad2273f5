// A channel is one direction between two poll groups. It is a ring in a memfd, and a Unix socket that passes
// the memfd, carries wake-ups, and hangs up when the peer exits.
#pragma once

#include <memory>
#include <optional>

#include "roce/shm/file_descriptor.h"
#include "roce/shm/ring.h"
#include "support/prefetch.h"
#include "transport/context.h"

namespace rdmapmd::roce {

// A forked child does not inherit the mapping, so it must not unmap the address.
struct Unmap {
  void operator()(Ring* ring) const;
  size_t size = 0;
  unsigned generation = fork_generation();
};
using MappedRing = std::unique_ptr<Ring, Unmap>;

// Identifies a poll group. The nonce tells the successive owners of a slot apart.
struct SlotOwner {
  uint32_t slot = 0;
  uint32_t nonce = 0;
};

// The producer's end of a channel.
class TxChannel {
 public:
  // Creates the ring, and sends its memfd in a handshake. The peer need not be running.
  static std::optional<TxChannel> open(FileDescriptor socket, SlotOwner self, uint64_t capacity);

  [[nodiscard]] int fd() const { return socket_.get(); }

  // After a hang-up, tells a reader that rejected the ring from one that has exited.
  [[nodiscard]] bool was_rejected() const;

  // True if there is unread data, and the reader has not passed what was written at the last call with this
  // `mark`.
  bool is_stalled(uint64_t& mark) const {
    const uint64_t read = ring_->consumer.load(std::memory_order_acquire);
    const bool stalled = read < producer_ && read <= mark;
    mark = stalled ? std::min(mark, producer_) : producer_;
    return stalled;
  }

  // The consumer index is untrusted. A reader that advances it too far only loses its own packets.
  bool has_room(uint64_t size) {
    if (producer_ + size - consumer_ > capacity_)
      consumer_ = std::min(ring_->consumer.load(std::memory_order_acquire), producer_);
    return producer_ + size - consumer_ <= capacity_;
  }

  // Returns false if the ring is full.
  bool write(const wire::TxPacket& packet) {
    if (!has_room(Ring::kMaxRecord)) return false;
    const wire::OpcodeTraits traits = wire::traits_of(packet.bth.opcode);
    const Ring::Layout layout(traits, packet.size);
    uint8_t* record = ring_->at(producer_);
    *reinterpret_cast<Ring::RecordHeader*>(record) = {packet.size, packet.bth, packet.extension};
    if (traits.service == wire::Service::ud)
      packet.route->write(record + layout.datagram_headers, wire::frame_size(packet));
    packet.copy_payload(record + layout.payload);
    producer_ += layout.end;
    return true;
  }

  // Returns room for a frame of up to Ring::kMaxFrame bytes, or null if the ring is full.
  uint8_t* add_frame(size_t size) {
    if (!has_room(Ring::kMaxRecord)) return nullptr;
    uint8_t* record = ring_->frame_at(std::exchange(producer_, producer_ + Ring::frame_record_size(size)));
    *reinterpret_cast<uint32_t*>(record) = static_cast<uint32_t>(size);
    return record + sizeof(uint32_t);
  }

  // Makes the records visible, and wakes a sleeping reader. With no fence between the store and the load, a
  // wake-up can be missed, so the reader keeps its first sleep short.
  void publish() {
    ring_->producer.store(producer_, std::memory_order_release);
    if (ring_->wake_up_requested.load(std::memory_order_relaxed) != 0) wake_reader();
    // The reader's cache still holds these lines from the last lap. Nearer ones are skipped, because the
    // reader would pull them back.
    for (size_t line = 2; line < 4; ++line)
      prefetch_for_writing(&ring_->bytes[(producer_ + line * kCacheLine) & (capacity_ - 1)]);
  }

 private:
  TxChannel(FileDescriptor socket, MappedRing ring, uint64_t capacity)
      : socket_(std::move(socket)), ring_(std::move(ring)), capacity_(capacity) {}
  void wake_reader();

  FileDescriptor socket_;
  MappedRing ring_;
  uint64_t capacity_;
  uint64_t producer_ = 0;
  uint64_t consumer_ = 0;
};

// The consumer's end of a channel.
class RxChannel {
 public:
  RxChannel(FileDescriptor socket, uint64_t capacity)
      : socket_(std::move(socket)), size_(Ring::size_for(capacity)) {}

  [[nodiscard]] int fd() const { return socket_.get(); }
  // Returns the writer's slot, once the handshake has arrived.
  [[nodiscard]] std::optional<uint32_t> slot() const {
    return ring_ ? std::optional(writer_.slot) : std::nullopt;
  }
  [[nodiscard]] SlotOwner writer() const { return writer_; }
  [[nodiscard]] bool has_packets() const {
    return ring_ && ring_->producer.load(std::memory_order_acquire) != consumer_;
  }

  // Reads the handshake or a wake-up. Returns false if the peer has gone or has broken the protocol.
  bool read_socket();
  // A reader that is not exiting calls this before it closes a socket. The writer then opens a new channel.
  static void reject(int socket);
  // Returns true if the request is new, so that the writer may not have seen it yet.
  bool request_wake_up() { return ring_ && ring_->wake_up_requested.exchange(1) == 0; }

  // Passes up to `limit` packets to `consume`. Returns false if the ring is corrupt.
  template <class Consume>
  bool read(uint32_t limit, Consume consume);

  // Does the same for a frame ring. `consume` must copy a frame before it checks it, and returns false to
  // leave it in the ring.
  template <class Consume>
  bool read_frames(uint32_t limit, Consume consume);

  transport::Time next_poll{};  // the ring is not read before this
  bool ended = false;           // nothing more will be written

 private:
  bool receive_handshake();

  FileDescriptor socket_;
  MappedRing ring_;
  size_t size_;
  SlotOwner writer_;
  uint64_t consumer_ = 0;
};

// Headers are copied before they are checked, since the writer can still change them.
template <class Consume>
bool RxChannel::read(uint32_t limit, Consume consume) {
  const uint64_t producer = ring_->producer.load(std::memory_order_acquire);
  if (producer - consumer_ > Ring::kPacketRingSize) return false;
  for (uint64_t ahead = 0; ahead < std::min<uint64_t>(producer - consumer_, 16 * kCacheLine);
       ahead += kCacheLine)
    __builtin_prefetch(ring_->at(consumer_ + ahead));
  Ring::DatagramHeaders datagram_headers{};
  for (; consumer_ != producer && limit != 0; --limit) {
    const uint8_t* record = ring_->at(consumer_);
    const Ring::RecordHeader header = *reinterpret_cast<const Ring::RecordHeader*>(record);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const wire::OpcodeTraits traits = wire::traits_of(header.bth.opcode);
    const Ring::Layout layout(traits, header.size);
    if (header.size > Ring::kMaxPayload || layout.end > producer - consumer_ ||
        header.bth.pkey != wire::kDefaultPkey)
      return false;
    if (traits.service == wire::Service::ud)
      std::memcpy(datagram_headers.data(), record + layout.datagram_headers, sizeof datagram_headers);
    consume(wire::Packet{&datagram_headers[sizeof(wire::Ethernet)], nullptr, &header.bth,
                         record + layout.payload, header.size, traits});
    consumer_ += layout.end;
  }
  ring_->consumer.store(consumer_, std::memory_order_release);
  return true;
}

template <class Consume>
bool RxChannel::read_frames(uint32_t limit, Consume consume) {
  const uint64_t producer = ring_->producer.load(std::memory_order_acquire);
  if (producer - consumer_ > Ring::kFrameRingSize) return false;
  for (; consumer_ != producer && limit != 0; --limit) {
    const uint8_t* record = ring_->frame_at(consumer_);
    const uint32_t size = *reinterpret_cast<const volatile uint32_t*>(record);
    if (size < sizeof(wire::Ethernet) || size > Ring::kMaxFrame ||
        Ring::frame_record_size(size) > producer - consumer_)
      return false;
    if (!consume(std::span(record + sizeof size, size))) break;
    consumer_ += Ring::frame_record_size(size);
  }
  ring_->consumer.store(consumer_, std::memory_order_release);
  return true;
}

}  // namespace rdmapmd::roce
