#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

namespace rdmapmd::test::soak {

inline constexpr uint32_t kWorkers = 8;

// In memory that the workers share with the test.
struct Board {
  std::atomic<bool> ends;
  std::atomic<uint64_t> connections, messages, read_back, succeeded, flushed, failed;
  // A stream's salt, and how many of its messages their sender knows to have arrived.
  std::array<std::atomic<uint64_t>, 4096> acknowledged;
};

// Serves, and connects to the others, until the board says that it ends. Throws if a promise is broken.
void work(const std::string& devargs, uint32_t index, int domain_file, uint64_t seed, Board& board);

}  // namespace rdmapmd::test::soak
