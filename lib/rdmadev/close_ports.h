#pragma once

#include <rte_ethdev.h>

namespace rdmapmd {

// Has each PMD remove what it made, such as an interface or a socket file, before a program of ours exits.
// rte_eal_cleanup() would do that too, but it then unmaps EAL's memory under the interrupt thread. That
// crashes if a PMD has left a callback registered, as a memif server does.
inline void close_ports() {
  for (uint16_t port = 0; port < RTE_MAX_ETHPORTS; ++port)
    if (rte_eth_dev_is_valid_port(port) != 0) rte_eth_dev_close(port);
}

}  // namespace rdmapmd
