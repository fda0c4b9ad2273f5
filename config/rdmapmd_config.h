// The limits of the software adapter and of connection management. doc/limits.md lists them for users.
#pragma once

#include <cstdint>

namespace rdmapmd::config {

inline constexpr uint32_t kBurst = 32;  // frames received or built at a time

inline constexpr uint64_t kMaxMessageSize = uint64_t{1} << 31;
inline constexpr uint32_t kMaxRegions = 1U << 20;  // with windows; a power of two
inline constexpr uint32_t kMaxAddressHandles = 1U << 20;
inline constexpr uint32_t kMaxMulticastGroups = 256;  // in a poll group, as is the next
inline constexpr uint32_t kMaxMulticastQps = 256;
inline constexpr uint32_t kMaxPds = 1U << 16;
inline constexpr uint32_t kMaxCqs = 1U << 18;
inline constexpr uint32_t kMaxCqEntries = 1U << 22;
inline constexpr uint32_t kMaxSrqs = 1U << 16;
inline constexpr uint32_t kMaxSrqEntries = 1U << 20;
inline constexpr uint32_t kMaxQpEntries = 1U << 16;
inline constexpr uint32_t kMaxSge = 64;
inline constexpr uint32_t kMaxInline = 1024;
inline constexpr uint32_t kMaxFetches = 128;  // reads and atomics outstanding on one QP

// In a poll group of any driver.
inline constexpr uint32_t kMaxEndpoints = 1U << 18;
inline constexpr uint32_t kMaxHalfOpen = 1U << 14;
inline constexpr uint32_t kMaxEndedEndpoints = 1U << 16;  // that are remembered

// A QP number is a poll group's slot and an index within it. So is the number of an XRC SRQ.
inline constexpr unsigned kIndexBits = 17;
inline constexpr uint32_t kMaxGroups = (1U << (24 - kIndexBits)) - 1;
inline constexpr uint32_t kTargetSlot = kMaxGroups;  // XRC target QPs belong to no group
inline constexpr uint32_t kMaxTargets = 1U << 16;
inline constexpr uint32_t kMaxXrcDomains = 4096;
inline constexpr uint32_t kFirstIndex = 2;  // QPs 0 and 1 are special
inline constexpr uint32_t kMaxQps = (1U << kIndexBits) - kFirstIndex;

}  // namespace rdmapmd::config
