// RoCEv2's invariant CRC: CRC-32 over eight bytes of ones and the IP packet, in which the fields that a
// router may change count as ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rdmapmd::wire {

inline constexpr size_t kIcrcSize = 4;

// The ICRC for one instruction set. `frame` points to an Ethernet header, which IP, UDP and the BTH follow.
struct IcrcKernel {
  // Copying less than this and computing afterwards is as fast.
  static constexpr size_t kMinCopy = 256;

  const char* name;
  // `size` counts from `frame` to the place of the ICRC.
  uint32_t (*compute)(const uint8_t* frame, size_t size);
  // The ICRC of the frame's headers and of a payload, which is copied in the same pass.
  // `size` is kMinCopy or more, and a multiple of four.
  uint32_t (*copy)(const uint8_t* frame, size_t headers_size, uint8_t* to, const uint8_t* from, size_t size);

  // The same for a payload that stays where it is.
  uint32_t (*compute_apart)(const uint8_t* frame, size_t headers_size, const uint8_t* payload, size_t size);

  static constexpr bool can_copy(size_t size) { return size >= kMinCopy && size % 4 == 0; }
};

// The kernels that this CPU runs, fastest first.
std::span<const IcrcKernel> icrc_kernels();

}  // namespace rdmapmd::wire
