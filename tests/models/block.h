// Bytes as a model sees them: big-endian fields by their raw offsets. No layout is shared with a driver.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

namespace rdmapmd::model {

using Bytes = std::vector<uint8_t>;

// Some of the bits of the `size` bytes at `offset`.
struct Field {
  size_t offset;
  unsigned size;
  unsigned shift = 0;
  unsigned width = 8 * size - shift;

  [[nodiscard]] uint64_t mask() const { return UINT64_MAX >> (64 - width) << shift; }
};

struct Block {
  explicit Block(size_t size = 0) : bytes(size) {}

  [[nodiscard]] uint64_t wide(Field field) const { return (word(field) & field.mask()) >> field.shift; }
  uint32_t operator[](Field field) const { return static_cast<uint32_t>(wide(field)); }
  [[nodiscard]] bool has(Field field) const { return wide(field) != 0; }

  Block& set(Field field, uint64_t value) {
    uint64_t all = (word(field) & ~field.mask()) | (value << field.shift & field.mask());
    for (size_t i = field.size; i-- > 0; all >>= 8) bytes[field.offset + i] = static_cast<uint8_t>(all);
    return *this;
  }

  [[nodiscard]] std::span<const uint8_t> part(size_t offset, size_t size) const {
    if (offset + size > bytes.size()) throw std::out_of_range("a field lies past the end");
    return {bytes.data() + offset, size};
  }

  template <class Value>
  [[nodiscard]] Value raw(size_t offset) const {
    Value value;
    std::memcpy(&value, part(offset, sizeof value).data(), sizeof value);
    return value;
  }

  template <class Value>
  Block& put(size_t offset, const Value& value) {
    std::memcpy(&bytes.at(offset + sizeof value - 1) + 1 - sizeof value, &value, sizeof value);
    return *this;
  }

  Bytes bytes;

 private:
  [[nodiscard]] uint64_t word(Field field) const {
    uint64_t all = 0;
    for (const uint8_t byte : part(field.offset, field.size)) all = all << 8 | byte;
    return all;
  }
};

}  // namespace rdmapmd::model
