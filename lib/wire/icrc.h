// RoCEv2's invariant CRC (ICRC): CRC-32 over eight bytes of ones, which stand for InfiniBand's LRH, and the
// IP packet. The fields that a router may change count as ones. Linux shows them in rxe_icrc_hdr().
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace rdmapmd::wire {

struct Bth;

inline constexpr size_t kIcrcSize = 4;

// The kernels load this many bytes before the IP header and mask them, so those bytes must be readable. Any
// link header provides them.
inline constexpr size_t kIcrcHeadroom = 8;

// Where the next payload will be read and written. A kernel prefetches a cache line of each for every line
// that it reads, so that the misses overlap with its multiplications. A wrong guess only wastes prefetches.
struct NextPayload {
  const uint8_t* from;
  const uint8_t* to;
};

// An implementation of the ICRC for one instruction set. `ip` points to the IP header, which the UDP header
// and the BTH follow, and sizes count from there.
struct IcrcKernel {
  // For a shorter payload it is as fast to copy first and compute afterwards.
  static constexpr size_t kMinCopy = 256;

  const char* name;
  // Returns the ICRC of a contiguous packet. `size` does not include the ICRC.
  uint32_t (*compute)(const uint8_t* ip, size_t size);
  // Returns the ICRC of the headers and a payload, and copies the payload in the same pass. can_copy() must
  // accept `size`.
  uint32_t (*copy)(const uint8_t* ip, size_t headers_size, uint8_t* to, const uint8_t* from, size_t size,
                   NextPayload next);
  // The same without the copy. The payload need not follow its headers.
  uint32_t (*compute_split)(const uint8_t* ip, size_t headers_size, const uint8_t* payload, size_t size,
                            const uint8_t* next);
  // These two are for several IPv4 packets of one `size`, which must reach beyond the BTH. count_valid()
  // takes their BTHs, and returns how many come before the first with a wrong ICRC. append_all() takes
  // Ethernet frames, and writes their ICRCs.
  size_t (*count_valid)(const Bth* const* headers, size_t count, size_t size);
  void (*append_all)(uint8_t* const* frames, size_t count, size_t size);

  static constexpr bool can_copy(size_t size) { return size >= kMinCopy && size % 4 == 0; }
};

// The kernels that this CPU can run, fastest first.
std::span<const IcrcKernel> icrc_kernels();

// Recovers a packet's IPv4 identification, which the ICRC covers but a socket does not show. That works
// because a CRC is linear. `difference` is the XOR of the packet's ICRC and of one that was computed with a
// guess. This returns the XOR of the true identification and the guess, or nothing if none fits. So 16 of the
// ICRC's 32 bits remain as a check. `size` is as for IcrcKernel::compute(), and is a multiple of 4.
std::optional<uint16_t> solve_ip_id(uint32_t difference, size_t size);

}  // namespace rdmapmd::wire
