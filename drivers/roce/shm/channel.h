// One direction between two poll groups: a ring, and a socket that carries wake-ups and shows an end.
#pragma once

#include <memory>
#include <optional>

#include "roce/shm/descriptor.h"
#include "roce/shm/ring.h"
#include "support/prefetch.h"
#include "transport/context.h"

namespace rdmapmd::roce {

struct Unmap {
  void operator()(Ring* ring) const;
  size_t size = 0;
  unsigned generation = fork_generation();
};
using MappedRing = std::unique_ptr<Ring, Unmap>;

// The nonce tells a slot's successive owners apart.
struct SlotOwner {
  uint32_t slot = 0;
  uint32_t nonce = 0;
};

class Outbound {
 public:
  // Makes the ring and offers it. The peer need not be running.
  static std::optional<Outbound> open(Descriptor socket, SlotOwner self, uint64_t capacity);

  [[nodiscard]] int fd() const { return socket_.get(); }

  // After a hang-up. A reader that did not refuse the ring has exited.
  [[nodiscard]] bool was_refused() const;

  // Whether the reader has yet to get past what was written at the last call with this `mark`.
  bool is_stalled(uint64_t& mark) const {
    const uint64_t read = ring_->read.load(std::memory_order_acquire);
    const bool stalled = read < written_ && read <= mark;
    mark = stalled ? std::min(mark, written_) : written_;
    return stalled;
  }

  // A reader that claims more than was written only loses its own packets.
  bool has_room(uint64_t size) {
    if (written_ + size - read_ > capacity_)
      read_ = std::min(ring_->read.load(std::memory_order_acquire), written_);
    return written_ + size - read_ <= capacity_;
  }

  // False if the ring is full.
  bool write(const wire::TxPacket& packet) {
    if (!has_room(Ring::kMaxRecord)) return false;
    const wire::OpcodeTraits traits = wire::traits_of(packet.bth.opcode);
    const Ring::Layout layout(traits, packet.size);
    uint8_t* record = ring_->at(written_);
    *reinterpret_cast<Ring::Head*>(record) = {packet.size, packet.bth, packet.extension};
    if (traits.service == wire::Service::ud)
      packet.route->write(record + layout.envelope, wire::frame_size(packet));
    packet.copy_payload(record + layout.payload);
    written_ += layout.end;
    return true;
  }

  // Room for a frame of up to Ring::kMaxFrame bytes, or null if the ring is full.
  uint8_t* add_frame(size_t size) {
    if (!has_room(Ring::kMaxRecord)) return nullptr;
    uint8_t* record = ring_->frame_at(std::exchange(written_, written_ + Ring::frame_record(size)));
    *reinterpret_cast<uint32_t*>(record) = static_cast<uint32_t>(size);
    return record + sizeof(uint32_t);
  }

  // There is no fence between the store and the load: the reader's first sleep is short instead.
  void publish() {
    ring_->written.store(written_, std::memory_order_release);
    if (ring_->reader_sleeps.load(std::memory_order_relaxed) != 0) wake_reader();
    // The reader still has these lines from the last lap. It would take back any nearer ones.
    for (size_t line = 2; line < 4; ++line)
      prefetch_for_writing(&ring_->bytes[(written_ + line * kCacheLine) & (capacity_ - 1)]);
  }

 private:
  Outbound(Descriptor socket, MappedRing ring, uint64_t capacity)
      : socket_(std::move(socket)), ring_(std::move(ring)), capacity_(capacity) {}
  void wake_reader();

  Descriptor socket_;
  MappedRing ring_;
  uint64_t capacity_;
  uint64_t written_ = 0;
  uint64_t read_ = 0;
};

class Inbound {
 public:
  Inbound(Descriptor socket, uint64_t capacity)
      : socket_(std::move(socket)), size_(Ring::size_for(capacity)) {}

  [[nodiscard]] int fd() const { return socket_.get(); }
  // Nothing until the offer has come.
  [[nodiscard]] std::optional<uint32_t> slot() const {
    return ring_ ? std::optional(writer_.slot) : std::nullopt;
  }
  [[nodiscard]] SlotOwner writer() const { return writer_; }
  [[nodiscard]] bool has_packets() const {
    return ring_ && ring_->written.load(std::memory_order_acquire) != read_;
  }

  // Takes the offer, or wake-ups. False if the peer has gone, or has broken the rules.
  bool read_socket();
  // Before a reader that lives on closes a socket. The writer will offer another ring.
  static void refuse(int socket);
  // True if the writer may not have seen the request yet.
  bool ask_for_wake_up() { return ring_ && ring_->reader_sleeps.exchange(1) == 0; }

  // Shows `take` up to `limit` packets. False if the ring holds garbage.
  template <class Take>
  bool read(uint32_t limit, Take take);

  // The same for a ring of frames, which `take` must copy before it checks them. It refuses one with false.
  template <class Take>
  bool read_frames(uint32_t limit, Take take);

  transport::Time resting_until{};
  bool ended = false;  // nothing more will be written

 private:
  bool take_offer();

  Descriptor socket_;
  MappedRing ring_;
  size_t size_;
  SlotOwner writer_;
  uint64_t read_ = 0;
};

// Headers are copied before they are checked, since the writer can still change them.
template <class Take>
bool Inbound::read(uint32_t limit, Take take) {
  const uint64_t written = ring_->written.load(std::memory_order_acquire);
  if (written - read_ > Ring::kForPackets) return false;
  for (uint64_t ahead = 0; ahead < std::min<uint64_t>(written - read_, 16 * kCacheLine); ahead += kCacheLine)
    __builtin_prefetch(ring_->at(read_ + ahead));
  Ring::Envelope envelope{};
  for (; read_ != written && limit != 0; --limit) {
    const uint8_t* record = ring_->at(read_);
    const Ring::Head head = *reinterpret_cast<const Ring::Head*>(record);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const wire::OpcodeTraits traits = wire::traits_of(head.bth.opcode);
    const Ring::Layout layout(traits, head.size);
    if (head.size > Ring::kMaxPayload || layout.end > written - read_ || head.bth.pkey != wire::kDefaultPkey)
      return false;
    if (traits.service == wire::Service::ud)
      std::memcpy(envelope.data(), record + layout.envelope, sizeof envelope);
    take(wire::Packet{&envelope[sizeof(wire::Ethernet)], nullptr, &head.bth, record + layout.payload,
                      head.size, traits});
    read_ += layout.end;
  }
  ring_->read.store(read_, std::memory_order_release);
  return true;
}

template <class Take>
bool Inbound::read_frames(uint32_t limit, Take take) {
  const uint64_t written = ring_->written.load(std::memory_order_acquire);
  if (written - read_ > Ring::kForFrames) return false;
  for (; read_ != written && limit != 0; --limit) {
    const uint8_t* record = ring_->frame_at(read_);
    const uint32_t size = *reinterpret_cast<const volatile uint32_t*>(record);
    if (size < sizeof(wire::Ethernet) || size > Ring::kMaxFrame || Ring::frame_record(size) > written - read_)
      return false;
    if (!take(std::span(record + sizeof size, size))) break;
    read_ += Ring::frame_record(size);
  }
  ring_->read.store(read_, std::memory_order_release);
  return true;
}

}  // namespace rdmapmd::roce
