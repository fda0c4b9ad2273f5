// The ICRC by folding with carry-less multiplication (PCLMULQDQ or PMULL).
//
// The state is 16 bytes that leave the same remainder as all the bytes so far. To append d bits, each half of
// the state is folded: it is multiplied by the power of x that moves it d bits on. Then the new bits are
// added. Long inputs keep four vectors of such states, so that the multiplications overlap.
//
// The architecture's header gives the operations on one state (Lane) and on a vector of states (Wide), and
// finish() and finish_each(), which reduce a state or each state of a vector to the CRC.
//
// Everything but the last function is in an unnamed namespace, so that the linker cannot share code between
// widths.
#include <utility>

#include "support/prefetch.h"
#include "wire/icrc_kernels.h"

#ifdef __x86_64__
#include "wire/icrc_x86.h"
#else
#include "wire/icrc_arm64.h"
#endif

namespace rdmapmd::wire {
namespace {

using State = Lane::Vector;
using Words [[gnu::vector_size(sizeof(State))]] = int32_t;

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
  NextPayload ahead{from, to};

  void prefetch(size_t bytes) {
#pragma GCC unroll 4
    for (size_t at = 0; at < bytes; at += kCacheLine) {
      prefetch_for_reading(std::exchange(ahead.from, ahead.from + kCacheLine));
      if constexpr (kCopy) prefetch_for_writing(std::exchange(ahead.to, ahead.to + kCacheLine));
    }
  }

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
[[gnu::always_inline]] inline State append_vectors(State state, Input<kCopy>& input) {
  auto a = Wide::widen(fold_by<Lane, 16>(state)) ^ input.template next<Wide>();
  if (input.left >= 3 * kWidth) {
    input.prefetch(4 * kWidth);
    auto b = input.template next<Wide>();
    auto c = input.template next<Wide>();
    auto d = input.template next<Wide>();
    while (input.left >= 4 * kWidth) {
      input.prefetch(4 * kWidth);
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
State append_words(State state, const Input<kCopy>& input) {
  const State tail = Lane::load(input.from + input.left - 16);
  const auto kept = reinterpret_cast<State>(static_cast<int32_t>(input.left) > Words{12, 8, 4, 0});
  if constexpr (kCopy) {
    // Store only the new words: the application may have changed the earlier ones since they entered the CRC.
    for (size_t at = 0; at < input.left; at += 4)
      __builtin_memcpy(input.to + at, reinterpret_cast<const uint8_t*>(&tail) + 16 - input.left + at, 4);
  }
  const FoldConstants& constants = input.left == 4 ? kFoldBy<4> : input.left == 8 ? kFoldBy<8> : kFoldBy<12>;
  return Lane::fold(state, Lane::broadcast(constants)) ^ (tail & kept);
}

template <bool kCopy>
[[gnu::always_inline]] inline State append(State state, Input<kCopy> input) {
  if (input.left >= kWidth) state = append_vectors(state, input);
  while (input.left >= 16) state = fold_by<Lane, 16>(state) ^ input.template next<Lane>();
  return input.left == 0 ? state : append_words(state, input);
}

// The headers are masked in registers, which is much faster than in a copy.
[[gnu::always_inline]] inline State start(const uint8_t* ip, size_t size) {
  const bool v6 = ip[0] >> 4 == 6;
  const auto masked = [ip](ptrdiff_t start, const void* mask, size_t at) {
    return Lane::load(ip + start + at) | Lane::load(static_cast<const uint8_t*>(mask) + at);
  };
  State state;
  if (v6) [[unlikely]] {
    state = State{};
    for (size_t at = 0; at < sizeof kIcrcMask6; at += 16)
      state = fold_by<Lane, 16>(state) ^ masked(kMaskedStart6, &kIcrcMask6, at);
  } else {
    const State initial_value{UINT32_MAX, 0};
    state = fold_by<Lane, 32>(masked(kMaskedStart, &kIcrcMask, 0) ^ initial_value) ^
            fold_by<Lane, 16>(masked(kMaskedStart, &kIcrcMask, 16)) ^ masked(kMaskedStart, &kIcrcMask, 32);
  }
  const size_t end = v6 ? kMaskedEnd6 : kMaskedEnd;
  return append<false>(state, {ip + end, nullptr, size - end});
}

// The constants that fold a state over kMaxFoldDistance bytes, over 4 bytes fewer, and so on down to 4.
constexpr size_t kMaxFoldDistance = 160;
constexpr auto kFoldToEnd = []<size_t... kWords>(std::index_sequence<kWords...>) {
  return std::array{kFoldBy<kMaxFoldDistance - 4 * kWords>...};
}(std::make_index_sequence<kMaxFoldDistance / 4>());

// Loads 16 bytes of an IPv4 packet's headers, with their variant fields masked.
[[gnu::always_inline]] inline State load_masked(const uint8_t* ip, size_t at) {
  return Lane::load(ip + kMaskedStart + at) | Lane::load(&kIcrcMask[at]);
}

// In a short IPv4 packet each 16 bytes are folded straight to the end, so no multiplication waits for
// another.
[[gnu::always_inline]] inline State fold_short(const uint8_t* ip, size_t size) {
  const uint8_t* end = ip + size;
  // `ahead` is the negative distance from the end of 16 bytes to the end of the packet.
  const auto fold = [](State bytes, ptrdiff_t ahead) {
    return Lane::fold(bytes, Lane::broadcast(*reinterpret_cast<const FoldConstants*>(
                                 reinterpret_cast<const uint8_t*>(kFoldToEnd.end()) + 4 * ahead)));
  };
  ptrdiff_t ahead = kMaskedEnd - static_cast<ptrdiff_t>(size);
  State state = fold(load_masked(ip, 0) ^ State{UINT32_MAX, 0}, ahead - 32) ^
                fold(load_masked(ip, 16), ahead - 16) ^ fold(load_masked(ip, 32), ahead);
  for (ahead += 16; ahead < 0; ahead += 16) state ^= fold(Lane::load(end + ahead - 16), ahead);
  // The first `ahead` of the last 16 bytes have been folded already, so they are masked out.
  alignas(32) static constexpr std::array<int32_t, 8> kKept{0, 0, 0, 0, -1, -1, -1, -1};
  return state ^ (Lane::load(end - 16) & Lane::load(reinterpret_cast<const uint8_t*>(&kKept[4]) - ahead));
}

[[gnu::noinline]] uint32_t compute_long(const uint8_t* ip, size_t size) { return finish(start(ip, size)); }

uint32_t compute(const uint8_t* ip, size_t size) {
  const bool is_short = size - (kMaskedEnd + 4) <= kMaxFoldDistance - 36 && ip[0] >> 4 != 6;
  return is_short ? finish(fold_short(ip, size)) : compute_long(ip, size);
}

// Returns the function that computes the ICRCs of IPv4 packets of one size, with a packet in each lane of a
// vector. It keeps what depends on the size in registers. Its multiplications form one chain, which overlaps
// with those of the next packets.
template <class Unit>
[[gnu::always_inline]] inline auto compute_for(size_t size) {
  const ptrdiff_t tail = static_cast<ptrdiff_t>(size - kMaskedEnd - 1) % 16 + 1;
  const auto over_tail = Unit::broadcast(*(kFoldToEnd.end() - tail / 4));
  const auto kept = Unit::repeat(reinterpret_cast<State>(static_cast<int32_t>(tail) > Words{12, 8, 4, 0}));
  const ptrdiff_t tail_start = static_cast<ptrdiff_t>(size) - tail;
  return [=](const IpHeaders<Unit::kLanes>& ips) {
    const auto masked = [&ips](ptrdiff_t at) {
      return Unit::gather(ips.data(), kMaskedStart + at) | Unit::repeat(Lane::load(kIcrcMask.data() + at));
    };
    auto state = fold_by<Unit, 16>(masked(0) ^ Unit::repeat(State{UINT32_MAX, 0})) ^ masked(16);
    state = fold_by<Unit, 16>(state) ^ masked(32);
    for (ptrdiff_t at = kMaskedEnd; at != tail_start; at += 16)
      state = fold_by<Unit, 16>(state) ^ Unit::gather(ips.data(), at);
    return finish_each(Unit::fold(state, over_tail) ^
                       (Unit::gather(ips.data(), tail_start + tail - 16) & kept));
  };
}

[[gnu::flatten]] size_t count_valid(const Bth* const* headers, size_t count, size_t size) {
  size_t done = 0;
  if constexpr (Wide::kLanes > 1)
    done = count_valid_by<Wide::kLanes>(compute_for<Wide>(size), headers, count, size);
  return done + count_valid_by<1>(compute_for<Lane>(size), headers + done, count - done, size);
}

[[gnu::flatten]] void append_all(uint8_t* const* frames, size_t count, size_t size) {
  size_t done = 0;
  if constexpr (Wide::kLanes > 1)
    done = append_all_by<Wide::kLanes>(compute_for<Wide>(size), frames, count, size);
  append_all_by<1>(compute_for<Lane>(size), frames + done, count - done, size);
}

uint32_t copy(const uint8_t* ip, size_t headers_size, uint8_t* to, const uint8_t* from, size_t size,
              NextPayload next) {
  return finish(append<true>(start(ip, headers_size), {from, to, size, next}));
}

uint32_t compute_split(const uint8_t* ip, size_t headers_size, const uint8_t* payload, size_t size,
                       const uint8_t* next) {
  return finish(append<false>(start(ip, headers_size), {payload, nullptr, size, {next, nullptr}}));
}

}  // namespace

template <>
IcrcKernel folding_kernel<ICRC_BITS, kHasAvx>() {
  return {kName, compute, copy, compute_split, count_valid, append_all};
}

}  // namespace rdmapmd::wire
