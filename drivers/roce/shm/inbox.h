// The layout of a poll group's segment: its packet rings, and what it tells its peers about itself. No
// process trusts an index or a length that it reads here.
#pragma once

#include "roce/shm/ring.h"

namespace rdmapmd::roce {

// The part of an RC QP's context that its peer needs in order to execute RDMA writes and reads itself, by
// direct transfer.
struct alignas(kCacheLine) SharedQp {
  // All zeros unless the QP can receive.
  struct State {
    bool operator==(const State&) const = default;

    uint32_t connection : 24;  // tells this connection from the QP number's earlier ones
    uint32_t path_mtu : 8;
    uint32_t peer_qp : 24;
    uint32_t access : 6;            // IBV_ACCESS_REMOTE_WRITE and IBV_ACCESS_REMOTE_READ
    uint32_t takes_references : 1;  // it can read a payload from the peer's memory
    uint32_t in_rtr : 1;
  };
  // The responder advances this when it executes a packet, and the requester after a direct transfer.
  struct Position {
    uint32_t connection;
    uint32_t expected_psn;
  };

  std::atomic<State> state;
  std::atomic<Position> position;
  std::atomic<transport::PdId> pd;
};

struct Inbox {
  // A busy peer keeps one of the first kExclusiveRings rings locked for itself, and then needs no atomic
  // read-modify-write. All other peers share the remaining rings, so memory does not grow with their number.
  // Such a peer locks a ring for one batch, and tries the next ring if that one is locked, so a stopped peer
  // blocks nobody. The later rings are seldom touched.
  static constexpr uint32_t kExclusiveRings = 6, kRings = 32;
  static constexpr uint32_t kMaxQps = NumberSpace::kMaxBlocks * NumberSpace::kBlockSize;

  // What peers need to know about the group. It is written before they can find the inbox, and never changes.
  struct Description {
    [[nodiscard]] uint32_t wake_secret() const { return static_cast<uint32_t>(device_cookie); }

    GroupId id;
    uint32_t ipc_namespace;
    uint64_t cookie;
    // The group's DeviceArea, with its address and that of the key table in the group's process.
    int device_segment;
    pid_t pid;  // 0 if direct transfers are off
    uint64_t device_cookie;
    uintptr_t device_address, key_table;
  };
  // The indexes in `armings` of a QP's CQs. They are 0 for a CQ with no completion channel.
  struct Cqs {
    std::atomic<uint32_t> receive, send;
  };
  struct Arming {
    uint32_t channel : 30;  // its index in the DeviceArea
    uint32_t for_solicited : 1;
    uint32_t for_any : 1;
  };
  // A value of `sleep`. The serial number is never 0.
  struct Sleep {
    bool operator==(const Sleep&) const = default;

    uint32_t serial : 31;
    // The group will poll soon anyway, so a packet that only adds a completion need not wake it.
    uint32_t is_short : 1;
  };

  // The rings lie in reverse order, so that those in use are near the header, and share its page table.
  Ring& ring(uint32_t index) { return rings[kRings - 1 - index]; }

  std::array<Ring, kRings> rings;
  Description description;

  // Writers read this line for each batch, and it seldom changes.
  alignas(2 * kCacheLine) std::atomic<uint32_t> rings_used;  // a bit for each
  std::atomic<Sleep> sleep;                                  // set while the group wants a wake-up
  std::atomic<uint8_t> is_polling;                           // a hint that a packet will be read at once
  std::atomic<uint8_t> has_armed_cqs;
  std::atomic<uint8_t> has_tap;  // the group captures packets, so no payload may bypass the rings

  // Set while the group executes packets. See RingWriter::recall().
  alignas(2 * kCacheLine) std::atomic<uint32_t> is_reading;
  // A bit for the slot of each peer that waits for room.
  alignas(2 * kCacheLine) std::array<std::atomic<uint64_t>, kSlots / 64> blocked_writers;
  std::array<Ring::Indexes, kRings> indexes;

  // These two are indexed by NumberSpace::index_of().
  std::array<SharedQp, kMaxQps> qps;
  std::array<Cqs, kMaxQps> cqs_of_qps;
  std::array<std::atomic<Arming>, config::kMaxCqs + 1> armings;
};

}  // namespace rdmapmd::roce
