#pragma once

#include <algorithm>
#include <cstring>
#include <random>
#include <span>

#include "support/work.h"

namespace rdmapmd::test {

inline constexpr unsigned kAllAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

// A buffer and its MR. Each one starts with different random bytes, so a comparison shows whether data moved.
struct Buffer {
  explicit Buffer(size_t size) : bytes(size) {
    static unsigned seed = 0;
    std::minstd_rand random(++seed);
    std::ranges::generate(bytes, [&random] { return static_cast<uint8_t>(random() >> 8); });
  }

  [[nodiscard]] uint64_t address(size_t offset) const {
    return reinterpret_cast<uintptr_t>(bytes.data()) + offset;
  }
  // The SGE for a range of the buffer, and the one for all of it.
  [[nodiscard]] ibv_sge sge(size_t offset, size_t size) const {
    return {address(offset), static_cast<uint32_t>(size), lkey};
  }
  [[nodiscard]] ibv_sge all() const { return sge(0, bytes.size()); }
  // The remote address and R_Key of a byte, for an RDMA or atomic WR.
  [[nodiscard]] Remote at(size_t offset) const { return {address(offset), rkey}; }

  [[nodiscard]] std::vector<uint8_t> slice(size_t offset, size_t size) const {
    const auto range = std::span(bytes).subspan(offset, size);
    return {range.begin(), range.end()};
  }
  [[nodiscard]] uint64_t word(size_t offset = 0) const {
    uint64_t value = 0;
    std::memcpy(&value, &bytes.at(offset), sizeof value);
    return value;
  }

  std::vector<uint8_t> bytes;
  uint32_t lkey = 0;
  uint32_t rkey = 0;
  ibv_mr* mr = nullptr;
};

}  // namespace rdmapmd::test
