#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>

namespace rdmapmd {

static_assert(std::endian::native == std::endian::little);

// A big-endian field. It has no alignment, so a struct of them can lie anywhere in a frame.
template <std::unsigned_integral T>
class BigEndian {
 public:
  BigEndian() = default;
  BigEndian(T value) {
    value = swapped(value);
    std::memcpy(bytes_.data(), &value, sizeof value);
  }

  operator T() const {
    T value;
    std::memcpy(&value, bytes_.data(), sizeof value);
    return swapped(value);
  }

 private:
  static uint16_t swapped(uint16_t value) { return __builtin_bswap16(value); }
  static uint32_t swapped(uint32_t value) { return __builtin_bswap32(value); }
  static uint64_t swapped(uint64_t value) { return __builtin_bswap64(value); }

  std::array<uint8_t, sizeof(T)> bytes_;
};

using Be16 = BigEndian<uint16_t>;
using Be32 = BigEndian<uint32_t>;
using Be64 = BigEndian<uint64_t>;

// Reads bytes in place as a wire or hardware layout.
template <class Layout>
const Layout& view(const uint8_t* bytes) {
  static_assert(alignof(Layout) == 1);
  return *reinterpret_cast<const Layout*>(bytes);
}

template <class Layout>
Layout& view(uint8_t* bytes) {
  static_assert(alignof(Layout) == 1);
  return *reinterpret_cast<Layout*>(bytes);
}

}  // namespace rdmapmd
