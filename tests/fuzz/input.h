#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "support/frame.h"

namespace rdmapmd::test::fuzz {

// A fuzzer's bytes, read as choices. Past the end every choice is 0.
class Input {
 public:
  explicit Input(std::span<const uint8_t> bytes) : rest_(bytes) {}

  [[nodiscard]] bool has_ended() const { return rest_.empty(); }

  uint8_t byte() { return has_ended() ? 0 : take(1).front(); }
  uint32_t below(size_t bound) {
    const uint32_t low = byte();
    return static_cast<uint32_t>((bound > 256 ? low | uint32_t{byte()} << 8 : low) % bound);
  }
  // Never past the end.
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

  // Changes are relative where they can be, since keys and numbers differ from run to run.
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
