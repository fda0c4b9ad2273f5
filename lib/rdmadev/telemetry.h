// The /rdma commands of DPDK's telemetry.
#pragma once

#include <string_view>

namespace rdmapmd {

class Device;

namespace telemetry {

void add(Device& device, std::string_view devargs);
// Returns when no command is using the device.
void remove(const Device& device);

}  // namespace telemetry
}  // namespace rdmapmd
