// Reads sysfs to list network devices, and to find what prevents this process from opening them with VFIO. It
// changes nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pci/id.h"

namespace rdmapmd::pci {

// Something in the host's set-up that prevents the use of a device, as `testrdma --list` reports it.
struct Obstacle {
  std::string reason;
  std::string fix;  // a shell command, or empty where there is none
};

// A PCI function, as sysfs describes it.
struct Function : Identity {
  // Throws Failure if there is no such function. The address may omit the PCI domain.
  static Function at(const std::string& address);
  // All Ethernet and InfiniBand functions, sorted by address.
  static std::vector<Function> all();

  // The obstacles for a DPDK port, in the order in which the user should fix them.
  [[nodiscard]] std::vector<Obstacle> obstacles() const;
  // The obstacles for one of our card drivers, which need an IOMMU.
  [[nodiscard]] std::vector<Obstacle> card_obstacles() const;

  [[nodiscard]] std::string group_node() const {
    return (is_noiommu ? "/dev/vfio/noiommu-" : "/dev/vfio/") + group;
  }

  uint32_t device_class;      // the class and subclass codes
  std::string kernel_driver;  // empty if none is bound
  std::string group;          // the IOMMU group, or empty if there is none
  int socket;                 // the NUMA node
  bool is_noiommu;            // vfio-pci drives it in no-IOMMU mode, or would once it is bound
};

// The obstacles that affect every device: no free hugepages, or a low RLIMIT_MEMLOCK.
std::vector<Obstacle> memory_obstacles();

}  // namespace rdmapmd::pci
