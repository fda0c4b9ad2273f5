// Gives the transport a packet's payload in one piece, where it crosses two pages that are apart in the host.
#pragma once

#include <deque>

#include "models/function.h"

namespace rdmapmd::model::mellanox {

class BounceBuffers {
 public:
  // Returns the first 4 KiB of a range, which is the most that a packet carries. `address_of` gives the IOVA
  // of an offset in the range. A copy lasts until flush().
  uint8_t* locate(Function& card, uint64_t length, bool writes,
                  const std::function<uint64_t(uint64_t)>& address_of) {
    const auto piece_at = [&](uint64_t at) {
      const uint64_t address = address_of(at);
      return std::span(card.locate(address, writes),
                       std::min(std::min(length, kPage) - at, kPage - address % kPage));
    };
    const std::span first = piece_at(0);
    if (first.size() == std::min(length, kPage)) return first.data();
    const std::span second = piece_at(first.size());
    if (second.data() == first.data() + first.size()) return first.data();
    Bytes joined(first.begin(), first.end());
    joined.insert(joined.end(), second.begin(), second.end());
    return copies_.emplace_back(Copy{{first, second}, joined, joined}).current.data();
  }

  // Writes the changed bytes of each copy back to host memory, and frees the copies.
  void flush() {
    for (const Copy& copy : copies_) {
      size_t at = 0;
      for (const std::span<uint8_t> piece : copy.pieces)
        for (uint8_t& byte : piece) {
          if (copy.current[at] != copy.original[at]) byte = copy.current[at];
          ++at;
        }
    }
    copies_.clear();
  }

 private:
  struct Copy {
    std::array<std::span<uint8_t>, 2> pieces;
    Bytes original, current;
  };

  std::deque<Copy> copies_;
};

}  // namespace rdmapmd::model::mellanox
