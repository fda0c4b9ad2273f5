// What real PMDs demand of an application, and net_ring does not. Each trait was read in the PMD's source.
#pragma once

#include <chrono>
#include <cstdint>

namespace rdmapmd::test {

struct NicProfile {
  enum class Interrupts : uint8_t { none, work, refuse_start, never_fire };
  enum class Steering : uint8_t { none, raw_bytes, bth };

  std::chrono::milliseconds link_delay{0};  // after each start
  bool needs_mtu_set = false;               // rxmode.mtu is ignored
  bool has_mtu_set = true;
  uint16_t max_mtu = 9000;
  uint16_t kept_mtu = 0;  // if not 0, setting the MTU succeeds but the MTU stays at this value
  uint16_t min_descriptors = 32, max_descriptors = 4096;
  bool needs_power_of_two = false;
  uint16_t rx_rings = 1;  // each RX queue fills this many rings with mbufs
  bool frees_lazily = false;
  bool has_queue_fast_free =
      false;  // its TX queues have MBUF_FAST_FREE, and the port's configuration has not
  bool filters_vlans = false;
  bool has_allmulticast = true;
  bool ignores_allmulticast = false;
  uint32_t multicast_addresses = 0;  // 0 if it takes no list
  bool has_pause = false, has_pfc = false;
  Interrupts interrupts = Interrupts::none;
  Steering steering = Steering::none;
  const char* driver_name = "net_ring";
};

// The conformance suite opens each port hundreds of times, so its links are late by only a little.
inline constexpr std::chrono::milliseconds kBriefly{3};

inline constexpr NicProfile kIxgbe{.link_delay = kBriefly,
                                   .frees_lazily = true,
                                   .multicast_addresses = 4096,
                                   .has_pause = true,
                                   .has_pfc = true,
                                   .interrupts = NicProfile::Interrupts::work,
                                   .steering = NicProfile::Steering::raw_bytes};
inline constexpr NicProfile kUntrustedVf{.link_delay = kBriefly,
                                         .min_descriptors = 64,
                                         .frees_lazily = true,
                                         .filters_vlans = true,
                                         .ignores_allmulticast = true,
                                         .multicast_addresses = 64,
                                         .interrupts = NicProfile::Interrupts::work};
inline constexpr NicProfile kEna{.needs_mtu_set = true,
                                 .max_descriptors = 1024,
                                 .needs_power_of_two = true,
                                 .frees_lazily = true,
                                 .has_allmulticast = false,
                                 .interrupts = NicProfile::Interrupts::refuse_start};
inline constexpr NicProfile kGve{.needs_mtu_set = true,
                                 .max_mtu = 8896,
                                 .min_descriptors = 512,
                                 .max_descriptors = 512,
                                 .frees_lazily = true,
                                 .has_allmulticast = false};
inline constexpr NicProfile kMlx5{.needs_mtu_set = true,
                                  .frees_lazily = true,
                                  .multicast_addresses = 128,
                                  .has_pause = true,
                                  .interrupts = NicProfile::Interrupts::work,
                                  .steering = NicProfile::Steering::bth};
inline constexpr NicProfile kVmxnet3{.min_descriptors = 128, .rx_rings = 2, .frees_lazily = true};

}  // namespace rdmapmd::test
