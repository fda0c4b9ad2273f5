#pragma once

#include <cstdint>
#include <cstdlib>
#include <ranges>
#include <string>

namespace rdmapmd::test {

// Returns the seeds of a random test: `usual_count` of them, or a fifth as many under ASan.
// RDMAPMD_FIRST_SEED and RDMAPMD_SEEDS override the first seed and the count.
inline auto seeds(uint64_t usual_count) {
  const auto setting = [](const char* name, uint64_t usual) {
    const char* text = std::getenv(name);
    return text == nullptr ? usual : std::stoull(text);
  };
#ifdef __SANITIZE_ADDRESS__
  usual_count = std::max<uint64_t>(usual_count / 5, 1);
#endif
  const uint64_t first = setting("RDMAPMD_FIRST_SEED", 0);
  return std::views::iota(first, first + setting("RDMAPMD_SEEDS", usual_count));
}

}  // namespace rdmapmd::test
