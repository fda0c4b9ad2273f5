#pragma once

#include "pci/device.h"

namespace rdmapmd::mellanox {

// The family of an HCA: InfiniHost III (mthca) or ConnectX-3 (mlx4). Their command interfaces are nearly the
// same, so shared code tests this where they differ in a bit or a command. Larger differences are in the two
// drivers.
enum class Family : uint8_t { infinihost, connectx };

// The first step of bring-up: resets the HCA, takes ownership of it and enables bus mastering. The destructor
// disables bus mastering, which stops all DMA.
class Chip : NonMovable {
 public:
  Chip(std::unique_ptr<pci::Device> opened, Family family);
  ~Chip();

  const std::unique_ptr<pci::Device> device;

 private:
  void reset();
  void restore_config(unsigned device_control, uint32_t payload);

  bool has_semaphores_;
};

}  // namespace rdmapmd::mellanox
