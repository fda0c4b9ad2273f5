#pragma once

#include <array>
#include <atomic>

#include "support/storage.h"

namespace rdmapmd::roce {

// The layout of a single-producer, single-consumer ring between a port's owner and a joined process. Neither
// trusts the other. A record is a 32-bit size and an Ethernet frame.
struct FrameRing {
  // There is no back-pressure on the frames that a port receives, so the ring is as large as a NIC's RX ring.
  static constexpr uint64_t kSize = 4 << 20;
  static constexpr uint32_t kMaxRecord = 4096 + 2 * kCacheLine;
  static constexpr uint32_t kMaxFrame = kMaxRecord - sizeof(uint32_t);

  static size_t record_size(size_t frame) {
    return (sizeof(uint32_t) + frame + kCacheLine - 1) & -kCacheLine;
  }

  // A position counts all bytes ever written. A record never wraps: it runs on into the slack after the ring.
  uint8_t* at(uint64_t position) { return &bytes[position % kSize]; }

  alignas(2 * kCacheLine) std::atomic<uint64_t> producer;
  alignas(2 * kCacheLine) std::atomic<uint64_t> consumer;
  alignas(2 * kCacheLine) std::atomic<uint32_t> wake_up_requested;
  alignas(2 * kCacheLine) std::array<uint8_t, kSize + kMaxRecord> bytes;
};

}  // namespace rdmapmd::roce
