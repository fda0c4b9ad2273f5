#pragma once

#include "pci/device.h"

namespace rdmapmd::mellanox {

// ConnectX grew out of InfiniHost. Where the two differ in a bit or a step, this chooses. Their drivers have
// the rest.
enum class Family : uint8_t { infinihost, connectx };

// Takes the card from whoever had it, and resets it. At the end it may do no more DMA.
class Chip : NonMovable {
 public:
  Chip(std::unique_ptr<pci::Device> opened, Family family);
  ~Chip();

  const std::unique_ptr<pci::Device> device;

 private:
  void reset();

  bool has_locks_;
};

}  // namespace rdmapmd::mellanox
