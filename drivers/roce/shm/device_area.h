// The layout of the segment that each open shared-memory device has, for what its poll groups have in common.
#pragma once

#include <unistd.h>

#include <atomic>

#include "rdmapmd_config.h"
#include "support/counters.h"

namespace rdmapmd::roce {

// A peer holds a hazard from before it checks a key until its direct transfer has ended, as a reader holds a
// hazard pointer. DirectTarget says how the owner of the memory waits for it, or revokes it.
struct alignas(kCacheLine) Hazard {
  struct State {
    bool operator==(const State&) const = default;

    pid_t holder;          // or 0
    uint32_t serial : 31;  // advances with each holder
    uint32_t revoked : 1;  // the guard page is protected, or is about to be
  };

  std::atomic<State> state;
  std::atomic<uint32_t> group;  // the holder's GroupId, once it has begun
  // The kernel sets these during the holder's system call, so they are right wherever the holder stops.
  std::atomic<uint8_t> begun, ended;
  // The traffic that holders have written into the process, and read from it.
  Counter packets_in, bytes_in, packets_out, bytes_out;
};

// Whether a completion channel's socket is readable. Whoever changes the phase from `idle` to a signalled one
// sends the socket's one datagram.
struct ChannelState {
  enum Phase : uint8_t { idle, signalled_by_peer, signalled, received };
  struct Signal {
    uint32_t serial : 30;  // advances at each return to `idle`
    uint32_t phase : 2;
  };

  std::atomic<Signal> signal;
  std::atomic<uint32_t> socket;  // its number, for WakeSocket::Address
};

struct DeviceArea {
  static constexpr uint32_t kHazards = 64;

  // Each hazard has a guard page, after this struct.
  static size_t guard_offset(uint32_t hazard) {
    const auto page = static_cast<size_t>(getpagesize());
    return ((sizeof(DeviceArea) - 1) / page + 1 + hazard) * page;
  }
  static size_t segment_size() { return guard_offset(kHazards); }

  uint64_t cookie;  // random: a peer reads it through our pid, to check that the pid is really ours
  uint8_t one;      // always 1: a direct read copies it into a hazard's `begun` and `ended`
  // Advances whenever a key loses any right, so that peers drop the keys that they have cached.
  std::atomic<uint64_t> key_epoch;
  std::atomic<uint32_t> hazards_used;
  std::array<Hazard, kHazards> hazards;
  std::array<ChannelState, config::kMaxCompChannels> channels;
};

}  // namespace rdmapmd::roce
