#include "wire/icrc.h"

#include <isa-l/crc.h>
#include <sys/auxv.h>

#include <cstring>
#include <vector>

#include "wire/icrc_kernels.h"
#include "wire/icrc_polynomial.h"

namespace rdmapmd::wire {
namespace {

template <size_t kSize>
uint32_t masked_crc(uint32_t seed, std::array<uint8_t, kSize> mask, std::span<const uint8_t> bytes) {
  for (size_t i = 0; i < kSize; ++i) mask[i] |= bytes[i];
  return crc32_gzip_refl(crc32_gzip_refl(seed, mask.data(), kSize), bytes.data() + kSize,
                         bytes.size() - kSize);
}

uint32_t portable_compute(const uint8_t* ip, size_t size) {
  if (ip[0] >> 4 == 6) return masked_crc(~0U, kIcrcMask6, {ip + kMaskedStart6, ip + size});
  return masked_crc(0, kIcrcMask, {ip + kMaskedStart, ip + size});
}

uint32_t portable_compute_split(const uint8_t* ip, size_t headers_size, const uint8_t* payload, size_t size,
                                const uint8_t* /*next*/) {
  return crc32_gzip_refl(portable_compute(ip, headers_size), payload, size);
}

uint32_t portable_copy(const uint8_t* ip, size_t headers_size, uint8_t* to, const uint8_t* from, size_t size,
                       NextPayload next) {
  std::memcpy(to, from, size);
  return portable_compute_split(ip, headers_size, to, size, next.from);
}

auto portable_compute_for(size_t size) {
  return [size](IpHeaders<1> ips) { return std::array{portable_compute(ips[0], size)}; };
}

size_t portable_count_valid(const Bth* const* headers, size_t count, size_t size) {
  return count_valid_by<1>(portable_compute_for(size), headers, count, size);
}

void portable_append_all(uint8_t* const* frames, size_t count, size_t size) {
  append_all_by<1>(portable_compute_for(size), frames, count, size);
}

std::vector<IcrcKernel> usable_kernels() {
  std::vector<IcrcKernel> kernels;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("vpclmulqdq")) {
    if (__builtin_cpu_supports("avx512vl")) kernels.push_back(folding_kernel<512>());
    if (__builtin_cpu_supports("avx2")) kernels.push_back(folding_kernel<256>());
  }
  if (__builtin_cpu_supports("pclmul")) {
    if (__builtin_cpu_supports("avx")) kernels.push_back(folding_kernel<128, true>());
    kernels.push_back(folding_kernel<128>());
  }
#elif defined(__aarch64__)
  constexpr unsigned long kNeeded = HWCAP_PMULL | HWCAP_CRC32;
  if ((getauxval(AT_HWCAP) & kNeeded) == kNeeded) kernels.push_back(folding_kernel<128>());
#endif
  kernels.push_back({"isal", portable_compute, portable_copy, portable_compute_split, portable_count_valid,
                     portable_append_all});
  return kernels;
}

// These two work modulo CRC-32's polynomial, on bit-reversed operands.
constexpr uint32_t divide_by_x(uint32_t value) {
  return static_cast<uint32_t>(uint64_t{value} << 1 ^ (value >> 31 != 0 ? kPolynomial : 0));
}

uint32_t multiply(uint32_t first, uint32_t second) {
  uint64_t product = 0;
  for (unsigned bit = 0; bit < 32; ++bit)
    product = (product ^ (kPolynomial & -(product & 1))) >> 1 ^ (first & -(second >> bit & 1));
  return static_cast<uint32_t>(product);
}

// Entry n is x to the power of -32n. The largest packet has fewer words.
constexpr auto kInversePowers = [] {
  std::array<uint32_t, 1056> powers{1U << 31};
  for (size_t words = 1; words < powers.size(); ++words) {
    powers[words] = powers[words - 1];
    for (int bit = 0; bit < 32; ++bit) powers[words] = divide_by_x(powers[words]);
  }
  return powers;
}();

}  // namespace

// The identification is the first half of the IP header's second word. A change to that word reaches the CRC
// multiplied by x^32 for itself and for each word that follows.
std::optional<uint16_t> solve_ip_id(uint32_t difference, size_t size) {
  const size_t words = size / 4 - 1;
  if (words >= kInversePowers.size()) return std::nullopt;
  const uint32_t change = multiply(difference, kInversePowers[words]);
  if (change >> 16 != 0) return std::nullopt;
  return __builtin_bswap16(static_cast<uint16_t>(change));
}

std::span<const IcrcKernel> icrc_kernels() {
  // Never destroyed, since threads may use it while the process exits.
  static const auto* const kernels = new std::vector(usable_kernels());
  return *kernels;
}

}  // namespace rdmapmd::wire
