#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <random>
#include <span>

namespace rdmapmd::test {

// A seeded random number generator. Unlike the distributions of <random>, it gives the same sequence with
// every standard library.
class Rng {
 public:
  explicit Rng(uint64_t seed) : engine_(seed) {}

  uint32_t below(uint64_t bound) { return static_cast<uint32_t>(engine_() % bound); }
  uint32_t between(uint32_t least, uint32_t most) { return least + below(uint64_t{most} - least + 1); }
  bool percent(uint32_t chance) { return below(100) < chance; }

  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  void fill(std::span<uint8_t> bytes) {
    uint64_t state = engine_();
    const auto next = [&state] {
      return static_cast<uint32_t>((state = state * 6364136223846793005U + 1) >> 32);
    };
    for (; bytes.size() >= 4; bytes = bytes.subspan(4)) {
      const uint32_t word = next();
      std::memcpy(bytes.data(), &word, sizeof word);
    }
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(next());
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace rdmapmd::test
