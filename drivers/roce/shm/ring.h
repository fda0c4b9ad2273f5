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
  static constexpr uint64_t kPacketRingSize = 512 << 10, kFrameRingSize = 4 << 20;
  static constexpr uint32_t kMaxPayload = 4096;
  static constexpr uint32_t kMaxRecord = kMaxPayload + 2 * kCacheLine;

  static constexpr uint32_t kMaxFrame = kMaxRecord - sizeof(uint32_t);

  struct RecordHeader {
    uint32_t size;  // of the payload
    wire::Bth bth;
    std::array<uint8_t, wire::kMaxExtensionSize> extension;
  };
  using DatagramHeaders = std::array<uint8_t, sizeof(wire::Ipv6UdpHeaders)>;

  struct Layout {
    Layout(wire::OpcodeTraits traits, uint32_t size)
        : datagram_headers(offsetof(RecordHeader, extension) + traits.extension_size), payload(datagram_headers) {
      if (traits.service == wire::Service::ud) payload += sizeof(DatagramHeaders);
      if (size > 4 * kCacheLine) payload = align_to_line(payload);
      end = align_to_line(payload + size);
    }
    static size_t align_to_line(size_t size) { return (size + kCacheLine - 1) & -kCacheLine; }

    size_t datagram_headers, payload, end;
  };

  static size_t frame_record_size(size_t size) { return Layout::align_to_line(sizeof(uint32_t) + size); }

  // Bytes since the start. A record that begins near the end runs on into the spare room.
  uint8_t* at(uint64_t position) { return &bytes[position % kPacketRingSize]; }
  uint8_t* frame_at(uint64_t position) { return &bytes[position % kFrameRingSize]; }

  // Only so much of the struct exists.
  static size_t size_for(uint64_t capacity) { return sizeof(Ring) - (kFrameRingSize - capacity); }

  alignas(2 * kCacheLine) std::atomic<uint64_t> producer;
  alignas(2 * kCacheLine) std::atomic<uint64_t> read;
  alignas(2 * kCacheLine) std::atomic<uint32_t> wake_up_requested;
  alignas(2 * kCacheLine) std::array<uint8_t, kFrameRingSize + kMaxRecord> bytes;
};

}  // namespace rdmapmd::roce
