// What the ICRC kernels share.
#pragma once

#include <array>

#include "wire/icrc.h"

namespace rdmapmd::wire {

// The eight leading ones take the place of the Ethernet header's end, so that all masked bytes lie in
// one run of 48, from here to the end of the BTH.
inline constexpr size_t kMaskedStart = 6;
inline constexpr size_t kMaskedEnd = 54;

// clang-format off
alignas(16) inline constexpr std::array<uint8_t, kMaskedEnd - kMaskedStart> kIcrcMask{
    0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff,
    0, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0,  // IPv4: TOS, TTL, checksum
    0, 0, 0, 0, 0, 0, 0xff, 0xff,                                            // UDP: checksum
    0, 0, 0, 0, 0xff, 0, 0, 0, 0, 0, 0, 0};                                  // BTH: congestion bits

// Over IPv6 the run is 64 bytes, with four leading ones. The other four cancel the CRC's initial value.
inline constexpr size_t kMaskedStart6 = 10;
inline constexpr size_t kMaskedEnd6 = 74;

alignas(16) inline constexpr std::array<uint8_t, kMaskedEnd6 - kMaskedStart6> kIcrcMask6{
    0xff, 0xff, 0xff, 0xff,
    0x0f, 0xff, 0xff, 0xff, 0, 0, 0, 0xff,           // IPv6: class, flow label, hop limit
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    0, 0, 0, 0, 0, 0, 0xff, 0xff,                    // UDP: checksum
    0, 0, 0, 0, 0xff, 0, 0, 0, 0, 0, 0, 0};          // BTH: congestion bits
// clang-format on

inline constexpr size_t kIpVersionAt = 14;

// icrc_x86.cpp, compiled once for each vector width.
template <unsigned kBits>
IcrcKernel folding_kernel();

}  // namespace rdmapmd::wire
