// The layout of a single-producer, single-consumer ring that two processes share. Neither trusts the other.
#pragma once

#include <atomic>

#include "support/storage.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// In a packet ring, a record is a RecordHeader cut off after the opcode's extension headers, then
// DatagramHeaders for UD, and then the payload. In a frame ring, which runs between a port's owner and a
// joined process, a record is a 32-bit size and an Ethernet frame.
struct Ring {
  // A packet ring has back-pressure, so it is small enough to stay in the cache. Nothing holds a port back,
  // so a frame ring is as large as a NIC's RX ring.
  static constexpr uint64_t kPacketRingSize = 512 << 10, kFrameRingSize = 4 << 20;
  static constexpr uint32_t kMaxPayload = 4096;
  static constexpr uint32_t kMaxRecord = kMaxPayload + 2 * kCacheLine;

  static constexpr uint32_t kMaxFrame = kMaxRecord - sizeof(uint32_t);

  struct RecordHeader {
    uint32_t size;  // of the payload
    wire::Bth bth;
    std::array<uint8_t, wire::kMaxExtensionSize> extension;
  };
  // A datagram's headers, as wire::Route writes them. The reader uses only the IP header, for the GRH.
  using DatagramHeaders = std::array<uint8_t, sizeof(wire::Ipv6UdpHeaders)>;

  // The offsets within a packet's record.
  struct Layout {
    Layout(wire::OpcodeTraits traits, uint32_t size)
        : datagram_headers(offsetof(RecordHeader, extension) + traits.extension_size),
          payload(datagram_headers) {
      if (traits.service == wire::Service::ud) payload += sizeof(DatagramHeaders);
      if (size > 4 * kCacheLine) payload = align_to_line(payload);
      end = align_to_line(payload + size);
    }
    static size_t align_to_line(size_t size) { return (size + kCacheLine - 1) & -kCacheLine; }

    size_t datagram_headers, payload, end;
  };

  static size_t frame_record_size(size_t size) { return Layout::align_to_line(sizeof(uint32_t) + size); }

  // A position counts all bytes ever written. A record never wraps: it runs on into the slack after the ring.
  uint8_t* at(uint64_t position) { return &bytes[position % kPacketRingSize]; }
  uint8_t* frame_at(uint64_t position) { return &bytes[position % kFrameRingSize]; }

  // Returns the size of the mapping. For a packet ring that covers only the start of `bytes`.
  static size_t size_for(uint64_t capacity) { return sizeof(Ring) - (kFrameRingSize - capacity); }

  alignas(2 * kCacheLine) std::atomic<uint64_t> producer;
  alignas(2 * kCacheLine) std::atomic<uint64_t> consumer;
  alignas(2 * kCacheLine) std::atomic<uint32_t> wake_up_requested;
  alignas(2 * kCacheLine) std::array<uint8_t, kFrameRingSize + kMaxRecord> bytes;
};

}  // namespace rdmapmd::roce
