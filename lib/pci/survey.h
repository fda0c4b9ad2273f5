// What sysfs says about network devices, and what keeps this process from driving them. It changes nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pci/id.h"

namespace rdmapmd::pci {

struct Obstacle {
  std::string reason;
  std::string fix;  // a shell command, or empty where there is none
};

struct Function : Identity {
  // Throws Failure if there is none. The domain may be left out.
  static Function at(const std::string& address);
  // Ethernet and InfiniBand devices, by address.
  static std::vector<Function> all();

  // In the order in which to remove them.
  [[nodiscard]] std::vector<Obstacle> obstacles() const;

  [[nodiscard]] std::string group_node() const { return "/dev/vfio/" + group; }

  uint32_t device_class;      // with its subclass
  std::string kernel_driver;  // empty for none, as is the next
  std::string group;
  int socket;
};

// What stands in the way of every device.
std::vector<Obstacle> memory_obstacles();

}  // namespace rdmapmd::pci
