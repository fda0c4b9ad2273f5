// Byte buffers with big-endian fields at raw offsets. The models use these in place of the drivers' structs,
// so that a mistake in a driver's layout is not repeated in the model.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

namespace rdmapmd::model {

using Bytes = std::vector<uint8_t>;

// A bit field: `width` bits from bit `shift` of the big-endian word of `size` bytes at `offset`.
struct Field {
  size_t offset;
  unsigned size;
  unsigned shift = 0;
  unsigned width = 8 * size - shift;

  [[nodiscard]] uint64_t mask() const { return UINT64_MAX >> (64 - width) << shift; }
  // The same field of a structure that starts `base` bytes into the block.
  [[nodiscard]] Field after(size_t base) const { return {base + offset, size, shift, width}; }
};

// A mailbox, context, WQE, CQE or packet. An access past its end throws std::out_of_range.
struct Block {
  explicit Block(size_t size = 0) : bytes(size) {}

  // wide() reads a field of up to 64 bits, and operator[] one of up to 32.
  [[nodiscard]] uint64_t wide(Field field) const { return (word(field) & field.mask()) >> field.shift; }
  uint32_t operator[](Field field) const { return static_cast<uint32_t>(wide(field)); }
  [[nodiscard]] bool has(Field field) const { return wide(field) != 0; }

  Block& set(Field field, uint64_t value) {
    uint64_t all = (word(field) & ~field.mask()) | (value << field.shift & field.mask());
    for (size_t i = field.size; i-- > 0; all >>= 8) bytes[field.offset + i] = static_cast<uint8_t>(all);
    return *this;
  }

  [[nodiscard]] std::span<const uint8_t> slice(size_t offset, size_t size) const {
    if (offset + size > bytes.size()) throw std::out_of_range("a field lies past the end");
    return {bytes.data() + offset, size};
  }

  // raw() and put() copy bytes as they are, with no change of byte order.
  template <class Value>
  [[nodiscard]] Value raw(size_t offset) const {
    Value value;
    std::memcpy(&value, slice(offset, sizeof value).data(), sizeof value);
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
    for (const uint8_t byte : slice(field.offset, field.size)) all = all << 8 | byte;
    return all;
  }
};

}  // namespace rdmapmd::model
