#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace testrdma {

// What the two ends exchange out of band in order to connect their QPs.
struct ConnectionInfo {
  std::array<uint8_t, 16> gid;
  uint16_t lid;  // 0 except on InfiniBand
  uint32_t mtu;  // an ibv_mtu
  uint32_t psn;
  std::vector<uint32_t> qps;
  // For XRC: the numbers of the target QPs and of the SRQ. `qps` are then the initiators.
  std::vector<uint32_t> targets;
  uint32_t srq;
  uint16_t port;  // the port on which a server's CM listens
  // For one-sided WRs: how many reads and atomics may be outstanding, and the buffer.
  uint8_t rd_atomic;
  uint64_t address;
  uint32_t rkey;
};

}  // namespace testrdma
