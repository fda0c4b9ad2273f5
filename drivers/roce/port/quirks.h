#pragma once

#include <rte_ethdev.h>

#include <chrono>
#include <string_view>

namespace rdmapmd::roce {

// How a PMD differs from the others in ways that no capability tells.
struct Quirks {
  std::chrono::milliseconds link_wait = std::chrono::seconds(20);
  bool loses_rx_interrupts = false;
  bool makes_umem = false;  // it gives its RX mempool to the kernel

  static Quirks of(const rte_eth_dev_info& info) {
    const std::string_view name = info.driver_name;
    // This PMD accepts RX interrupts, but never gives its queue an MSI-X vector (eth_em_start sets no IVAR).
    // So an 82574 raises none, and a frame would wait for the end of a long sleep.
    if (name == "net_e1000_em") return {.loses_rx_interrupts = true};
    // A memif or vhost server has no link until another program connects, and a client has one at once. So a
    // long wait is useless.
    if (name == "net_memif" || name == "net_vhost") return {.link_wait = std::chrono::milliseconds(200)};
    return {.makes_umem = name == "net_af_xdp"};
  }
};

}  // namespace rdmapmd::roce
