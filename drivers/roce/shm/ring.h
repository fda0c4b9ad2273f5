// The layout of a packet ring, which one poll group reads, and which one other group at a time writes.
#pragma once

#include <atomic>

#include "roce/shm/group_table.h"
#include "support/storage.h"
#include "transport/connection.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// A record is this header, cut off after the opcode's extension headers, then DatagramHeaders for UD or a
// forwarded packet, and then the payload.
struct Record {
  enum class Kind : uint8_t {
    packet,
    recalled,     // a packet that its writer has taken back
    transferred,  // no packet: tells a QP in RTR that its peer has begun direct transfers
    forwarded,    // a packet from another host, which reached the socket of the wrong group
  };
  struct Packet {
    GroupId source;
    uint16_t size;  // of the payload
    Kind kind;
    alignas(uint32_t) wire::Bth bth;
    std::array<uint8_t, wire::kMaxExtensionSize> extension;
  };
  // A datagram's headers, as wire::Route writes them. The reader uses only the IP header, for the GRH.
  using DatagramHeaders = std::array<uint8_t, sizeof(wire::Ipv6UdpHeaders)>;

  static constexpr uint32_t kMaxPayload = 4096;
  static constexpr uint32_t kMaxSize = kMaxPayload + 2 * kCacheLine;

  static bool has_datagram_headers(Kind kind, wire::OpcodeTraits traits) {
    return traits.service == wire::Service::ud || kind == Kind::forwarded;
  }

  // The offsets within a record.
  struct Layout {
    Layout(Kind kind, wire::OpcodeTraits traits, uint32_t size)
        : datagram_headers(sizeof stamp + offsetof(Packet, extension) + traits.extension_size),
          payload(datagram_headers) {
      if (has_datagram_headers(kind, traits)) payload += sizeof(DatagramHeaders);
      if (size > 4 * kCacheLine) payload = align_to_line(payload);
      end = align_to_line(payload + size);
    }
    static size_t align_to_line(size_t size) { return (size + kCacheLine - 1) & -kCacheLine; }

    size_t datagram_headers, payload, end;
  };

  uint8_t* at(size_t offset) { return reinterpret_cast<uint8_t*>(this) + offset; }

  // The record's position, XORed with the inbox's random cookie so that no old payload looks like it. It is
  // written last. The reader polls it instead of an index, which saves a cache miss for each message.
  std::atomic<uint64_t> stamp;
  Packet packet;
};

struct Ring {
  // A full ring applies back-pressure to its writer, so it can be small enough to stay in the cache.
  static constexpr uint64_t kSize = 512 << 10;
  // A writer begins a batch only if it has this much room.
  static constexpr uint64_t kBatchRoom = uint64_t{transport::Batch::kCapacity} * Record::kMaxSize;

  // A position counts all bytes ever written.
  struct Indexes {
    alignas(2 * kCacheLine) std::atomic<GroupId> writer;  // a try-lock: the holder's id, or 0
    std::atomic<uint64_t> producer;                       // where the next holder of the lock starts to write
    alignas(2 * kCacheLine) std::atomic<uint64_t> consumer;
  };

  // A record never wraps: it runs on into the slack after the ring.
  Record& at(uint64_t position) {
    return *reinterpret_cast<Record*>(&bytes[position & (kSize - kCacheLine)]);
  }

  alignas(2 * kCacheLine) std::array<uint8_t, kSize + Record::kMaxSize> bytes;
};

}  // namespace rdmapmd::roce
