// The masks of the variant fields, which every ICRC kernel uses.
#pragma once

#include <array>

#include "wire/icrc.h"

namespace rdmapmd::wire {

// The eight leading bytes of ones are masked over the headroom, so that all masked bytes lie in one run of
// 48, which ends with the BTH. Offsets count from the IP header.
inline constexpr ptrdiff_t kMaskedStart = -ptrdiff_t{kIcrcHeadroom};
inline constexpr ptrdiff_t kMaskedEnd = 40;

// clang-format off
alignas(16) inline constexpr std::array<uint8_t, kMaskedEnd - kMaskedStart> kIcrcMask{
    0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff,
    0, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0,  // IPv4: TOS, TTL, checksum
    0, 0, 0, 0, 0, 0, 0xff, 0xff,                                            // UDP: checksum
    0, 0, 0, 0, 0xff, 0, 0, 0, 0, 0, 0, 0};                                  // BTH: congestion bits

// For IPv6 the run is 64 bytes, with four leading bytes of ones. The other four cancel the CRC's initial value.
inline constexpr ptrdiff_t kMaskedStart6 = -4;
inline constexpr ptrdiff_t kMaskedEnd6 = 60;

alignas(16) inline constexpr std::array<uint8_t, kMaskedEnd6 - kMaskedStart6> kIcrcMask6{
    0xff, 0xff, 0xff, 0xff,
    0x0f, 0xff, 0xff, 0xff, 0, 0, 0, 0xff,           // IPv6: class, flow label, hop limit
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    0, 0, 0, 0, 0, 0, 0xff, 0xff,                    // UDP: checksum
    0, 0, 0, 0, 0xff, 0, 0, 0, 0, 0, 0, 0};          // BTH: congestion bits
// clang-format on

// IcrcKernel's calls for several packets, given a function from an IP header to its packet's ICRC. They are
// always inlined, so that the linker cannot share code between widths.
template <class Compute>
[[gnu::always_inline]] inline size_t count_valid_by(Compute compute, const Bth* const* headers, size_t count,
                                                    size_t size) {
  constexpr size_t kBthAt = 28;
  for (size_t i = 0; i != count; ++i) {
    const uint8_t* ip = reinterpret_cast<const uint8_t*>(headers[i]) - kBthAt;
    const uint32_t crc = compute(ip);
    if (__builtin_memcmp(ip + size, &crc, sizeof crc) != 0) return i;
  }
  return count;
}

template <class Compute>
[[gnu::always_inline]] inline void append_all_by(Compute compute, uint8_t* const* frames, size_t count,
                                                 size_t size) {
  constexpr size_t kEthernetSize = 14;
  for (size_t i = 0; i != count; ++i) {
    uint8_t* ip = frames[i] + kEthernetSize;
    const uint32_t crc = compute(ip);
    __builtin_memcpy(ip + size, &crc, sizeof crc);
  }
}

// Defined in icrc_folding.cpp, which is compiled once for each vector width, and for 128 bits on x86 also
// with AVX.
template <unsigned kBits, bool kAvx = (kBits > 128)>
IcrcKernel folding_kernel();

}  // namespace rdmapmd::wire
