#pragma once

#include "cxgb4/base/chip.h"
#include "pci/dma.h"

namespace rdmapmd::cxgb4 {

// The host memory (HMA) in which a card without DRAM keeps its tables. It is too large to take from EAL's
// heap.
class Hma : NonMovable {
 public:
  Hma(Chip& chip, pci::DmaSpace& dma, uint32_t mebibytes);
  // No command takes the memory back, so this ends all of the card's DMA.
  ~Hma();

  void configure();

 private:
  static constexpr uint32_t kPieceSize = 16 << 10;

  Chip& chip_;
  uint32_t mebibytes_;
  std::vector<uint8_t> memory_;  // with room to align the pieces
  pci::DmaSpace::Mapping mapping_;
};

}  // namespace rdmapmd::cxgb4
