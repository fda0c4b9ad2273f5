// The /rdma commands of DPDK's telemetry.
#pragma once

#include <string_view>

namespace rdmapmd {

class Device;

namespace telemetry {

void add(Device& device, std::string_view devargs);
// Removes a device, and waits until no telemetry command is using it.
void remove(const Device& device);

}  // namespace telemetry
}  // namespace rdmapmd
