#pragma once

#include "pci/device.h"

namespace rdmapmd::mlx4 {

// Takes the card from whoever had it, and resets it. At the end it may do no more DMA.
class Chip : Pinned {
 public:
  explicit Chip(std::unique_ptr<pci::Device> opened);
  ~Chip();

  const std::unique_ptr<pci::Device> device;

 private:
  void reset();
};

}  // namespace rdmapmd::mlx4
