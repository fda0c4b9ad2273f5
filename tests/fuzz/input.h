#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "support/frame.h"

namespace rdmapmd::test::fuzz {

// Reads the fuzzer's bytes as a sequence of choices. Past the end of the input, every choice is 0.
class Input {
 public:
  explicit Input(std::span<const uint8_t> bytes) : rest_(bytes) {}

  [[nodiscard]] bool has_ended() const { return rest_.empty(); }

  uint8_t byte() { return has_ended() ? 0 : take(1).front(); }
  uint32_t below(size_t bound) {
    const uint32_t low = byte();
    return static_cast<uint32_t>((bound > 256 ? low | uint32_t{byte()} << 8 : low) % bound);
  }
  // This is always false past the end of the input.
  bool one_in(uint32_t odds) { return below(odds) == odds - 1; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  std::span<const uint8_t> take(size_t most) {
    const auto taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  std::string text() {
    const auto all = take(SIZE_MAX);
    return {all.begin(), all.end()};
  }

  // Most mutations are relative to the old value, because keys and QP numbers differ from run to run.
  void mutate(std::span<uint8_t> bytes) {
    if (bytes.empty()) return;
    do {
      const std::span place = bytes.subspan(below(bytes.size()));
      switch (below(3)) {
        case 0: place.front() ^= byte(); break;
        case 1: place.front() += byte(); break;
        default: std::ranges::copy(take(std::min<size_t>(place.size(), 1 + below(8))), place.begin());
      }
    } while (one_in(3));
  }

 private:
  std::span<const uint8_t> rest_;
};

}  // namespace rdmapmd::test::fuzz
