// What a program can learn about the device without opening it. A query must not start EAL, which would tie
// the port to the querying process.
#pragma once

#include <rdmapmd.h>

#include <array>

#include "support/result.h"
#include "verbs/export.h"

namespace rdmapmd::verbs {

inline constexpr const char* kDeviceName = "rdmapmd0";
inline constexpr int kDeviceIndex = 0;
// Linux gives the loopback interface this index in every network namespace.
inline constexpr uint32_t kLoopbackIndex = 1;

// A snapshot of the device and its one port. It holds no pointer, so processes can share it.
struct Description {
  std::array<char, 16> driver;
  int socket_id;
  ibv_transport_type transport;
  ibv_device_attr attr;
  ibv_port_attr port;
  // Entries that are empty, or beyond the device's tables, are zero.
  std::array<ibv_gid_entry, 3> gids;
  std::array<__be16, 128> pkeys;
  bool lacks_link_state;

  [[nodiscard]] ibv_node_type node_type() const {
    return transport == IBV_TRANSPORT_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA;
  }

  // The index of the kernel's interface that has the device's address, or 0.
  [[nodiscard]] uint32_t interface() const;
  [[nodiscard]] std::string interface_name() const;
};

Description description_of(rdmapmd_device* device);

// A DPDK port is started only to learn the state of its link, because stopping it drops the link for seconds.
enum class Wanted : uint8_t { identity, link_state };

// Describes the device that the environment names, as a process of the command last saw it.
Result<Description> describe_device(Wanted wanted = Wanted::identity);

// Opens and closes the device in a child process, and keeps its description for the command. If that fails,
// the child prints the cause.
RDMAPMD_SHARED Result<> probe_device(Wanted wanted);

}  // namespace rdmapmd::verbs
