// The vector operations of icrc_folding.cpp for arm64, with PMULL and the CRC32 instructions.
#pragma once

#include <arm_acle.h>
#include <arm_neon.h>

#include <array>

#include "wire/icrc_polynomial.h"

namespace rdmapmd::wire {
namespace {

constexpr const char* kName = "pmull";

constexpr bool kHasAvx = false;

struct Lane {
  using Vector = uint64x2_t;
  static constexpr size_t kLanes = 1;
  static Vector load(const void* from) {
    return vreinterpretq_u64_u8(vld1q_u8(static_cast<const uint8_t*>(from)));
  }
  static void store(void* to, Vector value) {
    vst1q_u8(static_cast<uint8_t*>(to), vreinterpretq_u8_u64(value));
  }
  static Vector gather(const uint8_t* const* starts, ptrdiff_t at) { return load(*starts + at); }
  static Vector repeat(Vector state) { return state; }
  static Vector broadcast(const FoldConstants& constants) { return load(&constants); }
  static Vector fold(Vector state, Vector constants) {
    const poly64x2_t a = vreinterpretq_p64_u64(state), b = vreinterpretq_p64_u64(constants);
    return vreinterpretq_u64_p128(vmull_p64(vgetq_lane_p64(a, 0), vgetq_lane_p64(b, 0))) ^
           vreinterpretq_u64_p128(vmull_high_p64(a, b));
  }
  static Vector widen(Vector state) { return state; }
  static Vector narrow(Vector state) { return state; }
};
using Wide = Lane;

// CRC32X has the ICRC's polynomial, so the result is the CRC of the state's 16 bytes.
inline uint32_t finish(Lane::Vector state) { return ~__crc32d(__crc32d(0, state[0]), state[1]); }
inline std::array<uint32_t, 1> finish_each(Lane::Vector state) { return {finish(state)}; }

}  // namespace
}  // namespace rdmapmd::wire
