// The calls that DPDK 22.11 still marks as experimental. ALLOW_EXPERIMENTAL_API would allow them too, but it
// also turns on the trace points in every inline function of the mempool library.
#pragma once

#include <rte_dev.h>
#include <rte_ethdev.h>

namespace rdmapmd::roce::experimental {

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
inline constexpr auto eth_dev_conf_get = rte_eth_dev_conf_get;
inline constexpr auto dev_event_callback_register = rte_dev_event_callback_register;
#pragma GCC diagnostic pop

}  // namespace rdmapmd::roce::experimental
