// The limits of the software adapter and of connection management. doc/limits.md lists them for users.
#pragma once

#include <cstdint>

namespace rdmapmd::config {

inline constexpr uint32_t kBurst = 32;  // frames received or built at a time

inline constexpr uint64_t kMaxMessageSize = uint64_t{1} << 31;
inline constexpr uint32_t kMaxRegions = 1U << 20;  // MRs and MWs together; a power of two
inline constexpr uint32_t kMaxAddressHandles = 1U << 20;
inline constexpr uint32_t kMaxMulticastGroups = 256;  // in one poll group
inline constexpr uint32_t kMaxMulticastQps = 256;     // in one multicast group of one poll group
inline constexpr uint32_t kMaxPds = 1U << 16;
inline constexpr uint32_t kMaxCqs = 1U << 18;
inline constexpr uint32_t kMaxCqe = 1U << 22;
inline constexpr uint32_t kMaxSrqs = 1U << 16;
inline constexpr uint32_t kMaxSrqWr = 1U << 20;
inline constexpr uint32_t kMaxQpWr = 1U << 16;
inline constexpr uint32_t kMaxSge = 64;
inline constexpr uint32_t kMaxInline = 1024;
inline constexpr uint32_t kMaxRdAtomic = 128;  // RDMA reads and atomics outstanding on one QP

// The limits of connection management hold for each poll group, with any driver.
inline constexpr uint32_t kMaxEndpoints = 1U << 18;
inline constexpr uint32_t kMaxHalfOpen = 1U << 14;     // incoming connections that are not yet established
inline constexpr uint32_t kMaxTimeWaitIds = 1U << 16;  // ids kept after their endpoints, for time-wait

// A 24-bit QP number is a poll group's slot in the high bits, and an index within the group in the low bits.
// An XRC SRQ number has the same form.
inline constexpr unsigned kQpIndexBits = 17;
inline constexpr uint32_t kMaxGroups = (1U << (24 - kQpIndexBits)) - 1;
inline constexpr uint32_t kXrcTargetSlot = kMaxGroups;  // XRC target QPs belong to no group
inline constexpr uint32_t kMaxXrcTargets = 1U << 16;
inline constexpr uint32_t kMaxXrcDomains = 4096;
inline constexpr uint32_t kFirstQpIndex = 2;  // QP0 and QP1 are reserved
inline constexpr uint32_t kMaxQps = (1U << kQpIndexBits) - kFirstQpIndex;

}  // namespace rdmapmd::config
