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

// The IP headers of packets whose ICRCs are computed side by side.
template <size_t kCount>
using IpHeaders = std::array<const uint8_t*, kCount>;

// These implement IcrcKernel::count_valid() and append_all(), given a function from IpHeaders to their ICRCs.
// They process only whole groups of kCount packets, and return the number of packets in the groups that they
// finished. They are always inlined, so that the linker cannot share code between widths.
template <size_t kCount, class Compute>
[[gnu::always_inline]] inline size_t count_valid_by(Compute compute, const Bth* const* headers, size_t count,
                                                    size_t size) {
  constexpr size_t kBthAt = 28;
  size_t done = 0;
  for (; done != count - count % kCount; done += kCount) {
    IpHeaders<kCount> ips;
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i) ips[i] = reinterpret_cast<const uint8_t*>(headers[done + i]) - kBthAt;
    const std::array<uint32_t, kCount> crcs = compute(ips);
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i)
      if (__builtin_memcmp(ips[i] + size, &crcs[i], kIcrcSize) != 0) return done;
  }
  return done;
}

template <size_t kCount, class Compute>
[[gnu::always_inline]] inline size_t append_all_by(Compute compute, uint8_t* const* frames, size_t count,
                                                   size_t size) {
  constexpr size_t kEthernetSize = 14;
  size_t done = 0;
  for (; done != count - count % kCount; done += kCount) {
    IpHeaders<kCount> ips;
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i) ips[i] = frames[done + i] + kEthernetSize;
    const std::array<uint32_t, kCount> crcs = compute(ips);
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i)
      __builtin_memcpy(const_cast<uint8_t*>(ips[i]) + size, &crcs[i], kIcrcSize);
  }
  return done;
}

// Defined in icrc_folding.cpp, which is compiled once for each vector width, and for 128 bits on x86 also
// with AVX.
template <unsigned kBits, bool kAvx = (kBits > 128)>
IcrcKernel folding_kernel();

}  // namespace rdmapmd::wire
