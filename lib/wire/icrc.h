// RoCEv2's invariant CRC: CRC-32 over eight bytes of ones and the IP packet, in which the fields that a
// router may change count as ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rdmapmd::wire {

inline constexpr size_t kIcrcSize = 4;

// The kernels load this many bytes before the IP header, and mask them. Any link header will do.
inline constexpr size_t kIcrcHeadroom = 8;

// The ICRC for one instruction set. `ip` points to an IP header, which UDP and the BTH follow, and sizes
// count from there.
struct IcrcKernel {
  // Copying less than this and computing afterwards is as fast.
  static constexpr size_t kMinCopy = 256;

  const char* name;
  // `size` counts up to the place of the ICRC.
  uint32_t (*compute)(const uint8_t* ip, size_t size);
  // The ICRC of the headers and of a payload, which is copied in the same pass.
  // `size` is kMinCopy or more, and a multiple of four.
  uint32_t (*copy)(const uint8_t* ip, size_t headers_size, uint8_t* to, const uint8_t* from, size_t size);
  // The same for a payload that stays where it is.
  uint32_t (*compute_split)(const uint8_t* ip, size_t headers_size, const uint8_t* payload, size_t size);

  static constexpr bool can_copy(size_t size) { return size >= kMinCopy && size % 4 == 0; }
};

// The kernels that this CPU runs, fastest first.
std::span<const IcrcKernel> icrc_kernels();

}  // namespace rdmapmd::wire
