// The vector operations of icrc_folding.cpp for x86-64, with PCLMULQDQ at the width that ICRC_BITS names.
#pragma once

#include <immintrin.h>

#include <array>

#include "wire/icrc_polynomial.h"

namespace rdmapmd::wire {
namespace {

#ifdef __AVX__
constexpr bool kHasAvx = true;
#else
constexpr bool kHasAvx = false;
#endif

struct Lane {
  using Vector = __m128i;
  static constexpr size_t kLanes = 1;
  static Vector load(const void* from) { return _mm_loadu_si128(static_cast<const Vector*>(from)); }
  static void store(void* to, Vector value) { _mm_storeu_si128(static_cast<Vector*>(to), value); }
  // Fills each lane from its own start.
  static Vector gather(const uint8_t* const* starts, ptrdiff_t at) { return load(*starts + at); }
  static Vector repeat(__m128i state) { return state; }
  static Vector broadcast(const FoldConstants& constants) { return load(&constants); }
  template <int kHalves>
  static Vector multiply(Vector a, Vector b) {
    return _mm_clmulepi64_si128(a, b, kHalves);
  }
  static Vector high_halves(Vector state) { return _mm_srli_si128(state, 8); }
  static Vector fold(Vector state, Vector constants) {
    return multiply<0x00>(state, constants) ^ multiply<0x11>(state, constants);
  }
  static Vector widen(__m128i state) { return state; }
  static __m128i narrow(Vector state) { return state; }
};

#if ICRC_BITS == 512
constexpr const char* kName = "vpclmul512";

struct Wide {
  using Vector = __m512i;
  static constexpr size_t kLanes = 4;
  static Vector load(const void* from) { return _mm512_loadu_si512(from); }
  static void store(void* to, Vector value) { _mm512_storeu_si512(to, value); }
  // The forms with a full mask avoid a false warning in GCC 12, and compile to the plain ones.
  static Vector repeat(__m128i state) { return _mm512_maskz_broadcast_i32x4(0xffff, state); }
  static Vector gather(const uint8_t* const* starts, ptrdiff_t at) {
    Vector lanes = repeat(Lane::load(starts[0] + at));
    lanes = _mm512_mask_broadcast_i32x4(lanes, 0x00f0, Lane::load(starts[1] + at));
    lanes = _mm512_mask_broadcast_i32x4(lanes, 0x0f00, Lane::load(starts[2] + at));
    return _mm512_mask_broadcast_i32x4(lanes, 0xf000, Lane::load(starts[3] + at));
  }
  static Vector broadcast(const FoldConstants& constants) { return repeat(Lane::load(&constants)); }
  template <int kHalves>
  static Vector multiply(Vector a, Vector b) {
    return _mm512_clmulepi64_epi128(a, b, kHalves);
  }
  static Vector high_halves(Vector state) { return _mm512_maskz_unpackhi_epi64(0x55, state, state); }
  static Vector fold(Vector state, Vector constants) {
    return multiply<0x00>(state, constants) ^ multiply<0x11>(state, constants);
  }
  static Vector widen(__m128i state) { return _mm512_zextsi128_si512(state); }
  static __m128i narrow(Vector state) {
    alignas(64) static constexpr std::array<FoldConstants, 4> kToLastLane{
        kFoldBy<48>, kFoldBy<32>, kFoldBy<16>, {}};
    const Vector lanes = _mm512_mask_blend_epi64(0xc0, fold(state, load(&kToLastLane)), state);
    const __m256i halves =
        _mm512_maskz_extracti64x4_epi64(0xff, lanes, 0) ^ _mm512_maskz_extracti64x4_epi64(0xff, lanes, 1);
    return _mm256_castsi256_si128(halves) ^ _mm256_extracti128_si256(halves, 1);
  }
};
#elif ICRC_BITS == 256
constexpr const char* kName = "vpclmul256";

struct Wide {
  using Vector = __m256i;
  static constexpr size_t kLanes = 2;
  static Vector load(const void* from) { return _mm256_loadu_si256(static_cast<const Vector*>(from)); }
  static void store(void* to, Vector value) { _mm256_storeu_si256(static_cast<Vector*>(to), value); }
  static Vector repeat(__m128i state) { return _mm256_broadcastsi128_si256(state); }
  static Vector gather(const uint8_t* const* starts, ptrdiff_t at) {
    return _mm256_set_m128i(Lane::load(starts[1] + at), Lane::load(starts[0] + at));
  }
  static Vector broadcast(const FoldConstants& constants) { return repeat(Lane::load(&constants)); }
  template <int kHalves>
  static Vector multiply(Vector a, Vector b) {
    return _mm256_clmulepi64_epi128(a, b, kHalves);
  }
  static Vector high_halves(Vector state) { return _mm256_srli_si256(state, 8); }
  static Vector fold(Vector state, Vector constants) {
    return multiply<0x00>(state, constants) ^ multiply<0x11>(state, constants);
  }
  static Vector widen(__m128i state) { return _mm256_zextsi128_si256(state); }
  static __m128i narrow(Vector state) {
    return Lane::fold(_mm256_castsi256_si128(state), Lane::broadcast(kFoldBy<16>)) ^
           _mm256_extracti128_si256(state, 1);
  }
};
#else
constexpr const char* kName = kHasAvx ? "pclmul_avx" : "pclmul";
using Wide = Lane;
#endif

// The constant of the Barrett reduction, which gives the quotient of a 96-bit division by the polynomial.
consteval uint64_t reciprocal() {
  uint64_t quotient = 0;
  uint64_t remainder = 1;
  for (int bit = 0; bit < 64; ++bit) {
    quotient |= (remainder & 1) << bit;
    remainder = (remainder ^ ((remainder & 1) != 0 ? kPolynomial : 0)) >> 1;
  }
  return quotient;
}

// Multiplies by x^32, which leaves 96 bits, and takes the remainder by Barrett reduction.
template <class Vector, class Unit = std::conditional_t<sizeof(Vector) == 16, Lane, Wide>>
std::array<uint32_t, Unit::kLanes> finish_each(Vector states) {
  static constexpr FoldConstants kTo96Bits{power_of_x(95), 0};
  static constexpr FoldConstants kDivision{reciprocal(), kPolynomial};
  const Vector dividend =
      Unit::template multiply<0x00>(states, Unit::broadcast(kTo96Bits)) ^ Unit::high_halves(states);
  const Vector quotient = Unit::template multiply<0x00>(dividend, Unit::broadcast(kDivision));
  const Vector remainder = dividend ^ Unit::template multiply<0x10>(quotient, Unit::broadcast(kDivision));
  std::array<uint32_t, Unit::kLanes> crcs;
#pragma GCC unroll 4
  for (size_t lane = 0; lane < crcs.size(); ++lane)
    crcs[lane] = ~static_cast<uint32_t>(remainder[2 * lane + 1]);
  return crcs;
}

inline uint32_t finish(__m128i state) { return finish_each(state)[0]; }

}  // namespace
}  // namespace rdmapmd::wire
