// Direct transfers: on a link between processes, one end of an RC connection can copy to or from the other's
// memory, so that the payload is in no packet. The transport decides when that keeps the rules of RC, and the
// link does the copying.
#pragma once

#include <optional>
#include <span>

#include "transport/context.h"
#include "transport/keys.h"
#include "wire/packet.h"

namespace rdmapmd::transport {

// The payload of a packet that is sent by reference. It names a range of the requester's memory, from which
// the responder reads a part of a send or an RDMA write. The packet takes as many PSNs as that data would
// take in ordinary packets.
struct Reference {
  uint64_t address;
  uint32_t lkey;
  uint32_t length;
};

// One connection's direct transfers.
class DirectPath {
 public:
  // A transfer is bounded, so that it delays neither other QPs nor a deregistration for long.
  static constexpr uint32_t kMaxBytes = 1 << 20;
  static constexpr uint32_t kMaxRequests = 16;
  static constexpr uint32_t kMaxSegments = 2 * config::kMaxSge;
  // From this size on, one copy by the kernel is faster than two through a ring, even if both ends are
  // running.
  static constexpr uint32_t kLarge = 128 << 10;
  // From this size on, the same holds for a stream of messages.
  static constexpr uint32_t kMedium = 32 << 10;

  // An RDMA write or read, or a part of one.
  struct Request {
    uint64_t address;
    uint32_t rkey;
    uint32_t size;       // of this part
    uint32_t remaining;  // in the message, from `address` on. The rkey must allow all of it.
    uint32_t packets;    // the PSNs that this part takes
    std::span<const wire::Segment> local;
  };

  // Whether an RDMA write or read should be a direct transfer, and not go in packets. `posted` counts the
  // WQEs whose completions the application has not yet seen.
  virtual bool prefers_direct(bool is_bulk, uint32_t posted, Time now) = 0;
  // The PSN that the peer's responder expects, if it is connected to this QP and can receive.
  [[nodiscard]] virtual std::optional<wire::Psn> expected_psn() const = 0;
  // Executes requests in order, the first at the expected PSN, and advances that PSN. Returns how many it
  // executed. It stops at one that is not allowed, whose error the responder will report.
  virtual size_t transfer(bool writes, std::span<const Request> requests, wire::Psn psn) = 0;
  // An RDMA write or read now waits for the peer. If the peer does not run, the link recalls the packets: it
  // takes them back out of its ring, so that they can be transferred directly.
  virtual void on_waiting(Time now) = 0;

  [[nodiscard]] virtual bool peer_takes_references() const = 0;
  // The responder calls this to copy a Reference's data to `local`. Returns false if the requester's memory
  // cannot be read.
  virtual bool read(const Reference& reference, std::span<const wire::Segment> local) = 0;

 protected:
  ~DirectPath() = default;
};

}  // namespace rdmapmd::transport
