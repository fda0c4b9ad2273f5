// The ICRC by folding with carry-less multiplication (PCLMULQDQ), at the vector width that ICRC_BITS names.
//
// The state is 16 bytes that leave the same remainder as all the bytes so far. To append d bits, each half of
// the state is folded: it is multiplied by the power of x that moves it d bits on. Then the new bits are
// added. Long inputs keep four vectors of such states, so that the multiplications overlap.
//
// Everything but the last function is in an unnamed namespace, so that the linker cannot share code between
// widths.
#include <immintrin.h>

#include "wire/icrc_kernels.h"

namespace rdmapmd::wire {
namespace {

// Polynomials are bit-reversed, as CRC-32 has them: bit 0 is the highest power.
constexpr uint64_t kPolynomial = 0x1db710641;

consteval uint64_t power_of_x(size_t exponent) {
  uint64_t remainder = 1U << 31;
  while (exponent-- > 0) remainder = (remainder ^ ((remainder & 1) != 0 ? kPolynomial : 0)) >> 1;
  return remainder;
}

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

// The multipliers that fold the two halves of a state over a given distance.
struct alignas(16) FoldConstants {
  uint64_t low = 0;
  uint64_t high = 0;
};

// A product of bit-reversed operands comes out one power too high, hence the -1.
consteval FoldConstants fold_constants(size_t bytes) {
  return {power_of_x(bytes * 8 + 63) << 32, power_of_x(bytes * 8 - 1) << 32};
}

template <size_t kBytes>
constexpr FoldConstants kFoldBy = fold_constants(kBytes);

struct Xmm {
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
    return _mm512_maskz_broadcast_i32x4(0xffff, Xmm::load(&constants));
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
    return _mm256_broadcastsi128_si256(Xmm::load(&constants));
  }
  static Vector fold(Vector state, Vector constants) {
    return _mm256_clmulepi64_epi128(state, constants, 0x00) ^
           _mm256_clmulepi64_epi128(state, constants, 0x11);
  }
  static Vector widen(__m128i state) { return _mm256_zextsi128_si256(state); }
  static __m128i narrow(Vector state) {
    return Xmm::fold(_mm256_castsi256_si128(state), Xmm::broadcast(kFoldBy<16>)) ^
           _mm256_extracti128_si256(state, 1);
  }
};
#else
constexpr const char* kName = "pclmul";
using Wide = Xmm;
#endif

constexpr size_t kWidth = sizeof(Wide::Vector);

template <class Unit, size_t kBytes>
Unit::Vector fold_by(typename Unit::Vector state) {
  return Unit::fold(state, Unit::broadcast(kFoldBy<kBytes>));
}

// Reads the input in order. With kCopy it also stores what it reads.
template <bool kCopy>
struct Input {
  const uint8_t* from;
  uint8_t* to;
  size_t left;

  template <class Unit>
  Unit::Vector next() {
    const auto value = Unit::load(from);
    from += sizeof value;
    left -= sizeof value;
    if constexpr (kCopy) {
      Unit::store(to, value);
      to += sizeof value;
    }
    return value;
  }
};

template <bool kCopy>
[[gnu::always_inline]] inline __m128i append_vectors(__m128i state, Input<kCopy>& input) {
  auto a = Wide::widen(fold_by<Xmm, 16>(state)) ^ input.template next<Wide>();
  if (input.left >= 3 * kWidth) {
    auto b = input.template next<Wide>();
    auto c = input.template next<Wide>();
    auto d = input.template next<Wide>();
    while (input.left >= 4 * kWidth) {
      a = fold_by<Wide, 4 * kWidth>(a) ^ input.template next<Wide>();
      b = fold_by<Wide, 4 * kWidth>(b) ^ input.template next<Wide>();
      c = fold_by<Wide, 4 * kWidth>(c) ^ input.template next<Wide>();
      d = fold_by<Wide, 4 * kWidth>(d) ^ input.template next<Wide>();
    }
    a = fold_by<Wide, 3 * kWidth>(a) ^ fold_by<Wide, 2 * kWidth>(b) ^ fold_by<Wide, kWidth>(c) ^ d;
  }
  while (input.left >= kWidth) a = fold_by<Wide, kWidth>(a) ^ input.template next<Wide>();
  return Wide::narrow(a);
}

// Appends the last one to three words. They are loaded as the end of a whole vector, whose other words are
// cleared.
template <bool kCopy>
__m128i append_words(__m128i state, const Input<kCopy>& input) {
  const __m128i tail = Xmm::load(input.from + input.left - 16);
  const __m128i kept =
      _mm_cmpgt_epi32(_mm_set1_epi32(static_cast<int>(input.left)), _mm_setr_epi32(12, 8, 4, 0));
  if constexpr (kCopy) {
    // Store only the new words: the application may have changed the earlier ones since they entered the CRC.
    for (size_t at = 0; at < input.left; at += 4)
      __builtin_memcpy(input.to + at, reinterpret_cast<const uint8_t*>(&tail) + 16 - input.left + at, 4);
  }
  const FoldConstants& constants = input.left == 4 ? kFoldBy<4> : input.left == 8 ? kFoldBy<8> : kFoldBy<12>;
  return Xmm::fold(state, Xmm::broadcast(constants)) ^ (tail & kept);
}

template <bool kCopy>
[[gnu::always_inline]] inline __m128i append(__m128i state, Input<kCopy> input) {
  if (input.left >= kWidth) state = append_vectors(state, input);
  while (input.left >= 16) state = fold_by<Xmm, 16>(state) ^ input.template next<Xmm>();
  return input.left == 0 ? state : append_words(state, input);
}

// The headers are masked in registers, which is much faster than in a copy.
[[gnu::always_inline]] inline __m128i start(const uint8_t* ip, size_t size) {
  const bool v6 = ip[0] >> 4 == 6;
  const auto masked = [ip](ptrdiff_t start, const void* mask, size_t at) {
    return Xmm::load(ip + start + at) | Xmm::load(static_cast<const uint8_t*>(mask) + at);
  };
  __m128i state;
  if (v6) [[unlikely]] {
    state = _mm_setzero_si128();
    for (size_t at = 0; at < sizeof kIcrcMask6; at += 16)
      state = fold_by<Xmm, 16>(state) ^ masked(kMaskedStart6, &kIcrcMask6, at);
  } else {
    const __m128i initial_value = _mm_cvtsi32_si128(-1);
    state = fold_by<Xmm, 32>(masked(kMaskedStart, &kIcrcMask, 0) ^ initial_value) ^
            fold_by<Xmm, 16>(masked(kMaskedStart, &kIcrcMask, 16)) ^ masked(kMaskedStart, &kIcrcMask, 32);
  }
  const size_t end = v6 ? kMaskedEnd6 : kMaskedEnd;
  return append<false>(state, {ip + end, nullptr, size - end});
}

// Multiplies by x^32, which leaves 96 bits, and takes the remainder by Barrett reduction.
uint32_t finish(__m128i state) {
  static constexpr FoldConstants kTo96Bits{power_of_x(95), 0};
  static constexpr FoldConstants kDivision{reciprocal(), kPolynomial};
  const __m128i dividend =
      _mm_clmulepi64_si128(state, Xmm::broadcast(kTo96Bits), 0x00) ^ _mm_srli_si128(state, 8);
  const __m128i quotient = _mm_clmulepi64_si128(dividend, Xmm::broadcast(kDivision), 0x00);
  const __m128i remainder = dividend ^ _mm_clmulepi64_si128(quotient, Xmm::broadcast(kDivision), 0x10);
  return ~static_cast<uint32_t>(_mm_extract_epi32(remainder, 2));
}

uint32_t compute(const uint8_t* ip, size_t size) { return finish(start(ip, size)); }

uint32_t copy(const uint8_t* ip, size_t headers_size, uint8_t* to, const uint8_t* from, size_t size) {
  return finish(append<true>(start(ip, headers_size), {from, to, size}));
}

uint32_t compute_split(const uint8_t* ip, size_t headers_size, const uint8_t* payload, size_t size) {
  return finish(append<false>(start(ip, headers_size), {payload, nullptr, size}));
}

}  // namespace

template <>
IcrcKernel folding_kernel<ICRC_BITS>() {
  return {kName, compute, copy, compute_split};
}

}  // namespace rdmapmd::wire
