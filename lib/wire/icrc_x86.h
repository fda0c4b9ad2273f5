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
  static Vector load(const void* from) { return _mm_loadu_si128(static_cast<const Vector*>(from)); }
  static void store(void* to, Vector value) { _mm_storeu_si128(static_cast<Vector*>(to), value); }
  static Vector broadcast(const FoldConstants& constants) { return load(&constants); }
  static Vector fold(Vector state, Vector constants) {
    return _mm_clmulepi64_si128(state, constants, 0x00) ^ _mm_clmulepi64_si128(state, constants, 0x11);
  }
  static Vector widen(__m128i state) { return state; }
  static __m128i narrow(Vector state) { return state; }
};

#if ICRC_BITS == 512
constexpr const char* kName = "vpclmul512";

struct Wide {
  using Vector = __m512i;
  static Vector load(const void* from) { return _mm512_loadu_si512(from); }
  static void store(void* to, Vector value) { _mm512_storeu_si512(to, value); }
  // The masked forms here and below avoid a false warning in GCC 12, and compile to the plain ones.
  static Vector broadcast(const FoldConstants& constants) {
    return _mm512_maskz_broadcast_i32x4(0xffff, Lane::load(&constants));
  }
  static Vector fold(Vector state, Vector constants) {
    return _mm512_clmulepi64_epi128(state, constants, 0x00) ^
           _mm512_clmulepi64_epi128(state, constants, 0x11);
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
  static Vector load(const void* from) { return _mm256_loadu_si256(static_cast<const Vector*>(from)); }
  static void store(void* to, Vector value) { _mm256_storeu_si256(static_cast<Vector*>(to), value); }
  static Vector broadcast(const FoldConstants& constants) {
    return _mm256_broadcastsi128_si256(Lane::load(&constants));
  }
  static Vector fold(Vector state, Vector constants) {
    return _mm256_clmulepi64_epi128(state, constants, 0x00) ^
           _mm256_clmulepi64_epi128(state, constants, 0x11);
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
inline uint32_t finish(__m128i state) {
  static constexpr FoldConstants kTo96Bits{power_of_x(95), 0};
  static constexpr FoldConstants kDivision{reciprocal(), kPolynomial};
  const __m128i dividend =
      _mm_clmulepi64_si128(state, Lane::broadcast(kTo96Bits), 0x00) ^ _mm_srli_si128(state, 8);
  const __m128i quotient = _mm_clmulepi64_si128(dividend, Lane::broadcast(kDivision), 0x00);
  const __m128i remainder = dividend ^ _mm_clmulepi64_si128(quotient, Lane::broadcast(kDivision), 0x10);
  return ~static_cast<uint32_t>(_mm_extract_epi32(remainder, 2));
}

}  // namespace
}  // namespace rdmapmd::wire
