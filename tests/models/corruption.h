#pragma once

#include <functional>
#include <optional>

#include "models/block.h"

namespace rdmapmd::model {

// A fault in a card's DMA writes. It is plain data, so that a test in the guest can pass it to its model.
struct Corruption {
  size_t byte = 0;
  uint8_t flipped_bits = 0;  // in that byte of every write
  // The index of a write to replay, counted from 0. Each later write of the same size gets its bytes.
  std::optional<size_t> repeated_write{};

  // Returns this fault as a callback for Function::garble.
  [[nodiscard]] std::function<void(Bytes&)> hook() const {
    return [*this, writes = size_t{0}, repeated = Bytes()](Bytes& bytes) mutable {
      if (writes++ == repeated_write) repeated = bytes;
      if (repeated.size() == bytes.size()) bytes = repeated;
      if (byte < bytes.size()) bytes[byte] ^= flipped_bits;
    };
  }
};

}  // namespace rdmapmd::model
