// Packets in memory that two processes share. One writes and one reads, and neither trusts the other.
#pragma once

#include <atomic>

#include "support/storage.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// A record is a Head that ends with its extension, then an envelope if it is a datagram, and then its
// payload. Between the owner of a port and its guests, a record is a size and a whole frame.
struct Ring {
  // A ring of packets holds its writer back, and stays in the cache. Nothing holds back a port, so a ring of
  // frames has as much room as a NIC's.
  static constexpr uint64_t kForPackets = 512 << 10, kForFrames = 4 << 20;
  static constexpr uint32_t kMaxPayload = 4096;
  static constexpr uint32_t kMaxRecord = kMaxPayload + 2 * kCacheLine;

  static constexpr uint32_t kMaxFrame = kMaxRecord - sizeof(uint32_t);

  struct Head {
    uint32_t size;  // of the payload
    wire::Bth bth;
    std::array<uint8_t, wire::kMaxExtensionSize> extension;
  };
  using Envelope = std::array<uint8_t, sizeof(wire::Ipv6UdpHeaders)>;

  struct Layout {
    Layout(wire::OpcodeTraits traits, uint32_t size)
        : envelope(offsetof(Head, extension) + traits.extension_size), payload(envelope) {
      if (traits.service == wire::Service::ud) payload += sizeof(Envelope);
      if (size > 4 * kCacheLine) payload = whole_lines(payload);
      end = whole_lines(payload + size);
    }
    static size_t whole_lines(size_t size) { return (size + kCacheLine - 1) & -kCacheLine; }

    size_t envelope, payload, end;
  };

  static size_t frame_record(size_t size) { return Layout::whole_lines(sizeof(uint32_t) + size); }

  // Bytes since the start. A record that begins near the end runs on into the spare room.
  uint8_t* at(uint64_t position) { return &bytes[position % kForPackets]; }
  uint8_t* frame_at(uint64_t position) { return &bytes[position % kForFrames]; }

  // Only so much of the struct exists.
  static size_t size_for(uint64_t capacity) { return sizeof(Ring) - (kForFrames - capacity); }

  alignas(2 * kCacheLine) std::atomic<uint64_t> written;
  alignas(2 * kCacheLine) std::atomic<uint64_t> read;
  alignas(2 * kCacheLine) std::atomic<uint32_t> reader_sleeps;
  alignas(2 * kCacheLine) std::array<uint8_t, kForFrames + kMaxRecord> bytes;
};

}  // namespace rdmapmd::roce
