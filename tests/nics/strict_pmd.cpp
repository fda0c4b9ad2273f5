// The control calls of a StrictPort. The linker's --wrap puts each in place of ethdev's, since DPDK does not
// install the headers for writing a PMD.
#include <gtest/gtest.h>
#include <rte_errno.h>

#include <bit>

#include "nics/strict_port.h"

using rdmapmd::test::StrictPort;
using Interrupts = rdmapmd::test::NicProfile::Interrupts;

#define RDMAPMD_LIST(...) __VA_ARGS__
// Begins the body of an ethdev call. It gets `port`, which is locked, and `real`, which is ethdev's function.
#define RDMAPMD_STRICT(Result, name, parameters, arguments)                                             \
  extern "C" decltype(name) __real_##name, __wrap_##name;                                               \
  static Result strict_##name([[maybe_unused]] StrictPort& port, [[maybe_unused]] decltype(name)* real, \
                              [[maybe_unused]] uint16_t id RDMAPMD_LIST parameters);                    \
  Result __wrap_##name(uint16_t id RDMAPMD_LIST parameters) {                                           \
    StrictPort* port = StrictPort::of(id);                                                              \
    if (port == nullptr) return __real_##name(id RDMAPMD_LIST arguments);                               \
    const std::scoped_lock lock(port->mutex);                                                           \
    return strict_##name(*port, __real_##name, id RDMAPMD_LIST arguments);                              \
  }                                                                                                     \
  static Result strict_##name([[maybe_unused]] StrictPort& port, [[maybe_unused]] decltype(name)* real, \
                              [[maybe_unused]] uint16_t id RDMAPMD_LIST parameters)

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker needs these names

RDMAPMD_STRICT(int, rte_eth_dev_info_get, (, rte_eth_dev_info* info), (, info)) {
  const int status = real(id, info);
  info->driver_name = port.profile.driver_name;
  info->max_mtu = port.profile.max_mtu;
  info->max_rx_pktlen = info->max_mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;
  if (port.profile.filters_vlans) info->rx_offload_capa |= RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
  if (port.profile.has_queue_fast_free) info->tx_queue_offload_capa |= RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
  return status;
}

RDMAPMD_STRICT(int, rte_eth_tx_queue_info_get, (, uint16_t queue, rte_eth_txq_info* info), (, queue, info)) {
  *info = {};
  if (port.profile.has_queue_fast_free && queue == 1) info->conf.offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
  return 0;
}

RDMAPMD_STRICT(int, rte_eth_dev_adjust_nb_rx_tx_desc, (, uint16_t* rx, uint16_t* tx), (, rx, tx)) {
  for (uint16_t* count : {rx, tx})
    *count = std::clamp(*count, port.profile.min_descriptors, port.profile.max_descriptors);
  return 0;
}

RDMAPMD_STRICT(int, rte_eth_dev_configure, (, uint16_t rx, uint16_t tx, const rte_eth_conf* wanted),
               (, rx, tx, wanted)) {
  if (port.started) return -EBUSY;
  if (wanted->rxmode.mtu > port.profile.max_mtu) return -EINVAL;
  port.configuration = *wanted;
  port.mtu = static_cast<uint16_t>(wanted->rxmode.mtu);
  if (!port.profile.needs_mtu_set) port.hardware_mtu = port.mtu;
  port.rx_queues.clear();
  port.rx_queues.resize(rx);
  rte_eth_conf of_ring = *wanted;
  if (port.profile.filters_vlans) of_ring.rxmode.offloads &= ~RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
  return real(id, rx, tx, &of_ring);
}

RDMAPMD_STRICT(int, rte_eth_dev_get_mtu, (, uint16_t* mtu), (, mtu)) {
  *mtu = port.mtu;
  return 0;
}

RDMAPMD_STRICT(int, rte_eth_dev_set_mtu, (, uint16_t mtu), (, mtu)) {
  if (!port.profile.has_mtu_set) return -ENOTSUP;
  if (port.started) return -EBUSY;
  if (port.rx_queues.empty() || mtu > port.profile.max_mtu) return -EINVAL;
  port.mtu = port.hardware_mtu = port.profile.kept_mtu != 0 ? port.profile.kept_mtu : mtu;
  return 0;
}

static bool takes_descriptors(const StrictPort& port, uint16_t count) {
  return count >= port.profile.min_descriptors && count <= port.profile.max_descriptors &&
         (!port.profile.needs_power_of_two || std::has_single_bit(count));
}

// Without the scatter offload, a buffer must hold the longest frame with two VLAN tags.
RDMAPMD_STRICT(int, rte_eth_rx_queue_setup,
               (, uint16_t queue, uint16_t count, unsigned socket, const rte_eth_rxconf* options,
                rte_mempool* pool),
               (, queue, count, socket, options, pool)) {
  const int longest = port.mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN + 2 * RTE_VLAN_HLEN;
  if (!takes_descriptors(port, count)) return -EINVAL;
  if (rte_pktmbuf_data_room_size(pool) - RTE_PKTMBUF_HEADROOM < longest) return -ENOSPC;
  port.rx_queues.at(queue).pool = pool;
  port.rx_queues.at(queue).descriptors = count;
  return real(id, queue, count, socket, options, pool);
}

RDMAPMD_STRICT(int, rte_eth_tx_queue_setup,
               (, uint16_t queue, uint16_t count, unsigned socket, const rte_eth_txconf* options),
               (, queue, count, socket, options)) {
  port.tx_descriptors = count;
  return takes_descriptors(port, count) ? real(id, queue, count, socket, options) : -EINVAL;
}

RDMAPMD_STRICT(int, rte_eth_dev_start, (), ()) {
  if (port.configuration.intr_conf.rxq != 0 && port.profile.interrupts == Interrupts::refuse_start)
    return -ENOTSUP;
  for (StrictPort::RxQueue& queue : port.rx_queues) {
    queue.posted.resize(size_t{queue.descriptors} * port.profile.rx_rings);
    if (rte_pktmbuf_alloc_bulk(queue.pool, queue.posted.data(), static_cast<unsigned>(queue.posted.size())) !=
        0) {
      queue.posted.clear();
      return -ENOMEM;
    }
  }
  ++port.starts;
  port.started = true;
  port.link_up_at = StrictPort::Clock::now() + port.profile.link_delay;
  return real(id);
}

RDMAPMD_STRICT(int, rte_eth_dev_stop, (), ()) {
  port.started = false;
  port.free_mbufs();
  return real(id);
}

RDMAPMD_STRICT(int, rte_eth_dev_reset, (), ()) {
  ++port.resets;
  port.vlans.clear();
  port.multicast.clear();
  return __wrap_rte_eth_dev_stop(id);
}

RDMAPMD_STRICT(int, rte_eth_link_get_nowait, (, rte_eth_link* link), (, link)) {
  port.link_queries.insert(std::this_thread::get_id());
  const int status = real(id, link);
  if (!port.has_link()) link->link_status = RTE_ETH_LINK_DOWN;
  return status;
}

RDMAPMD_STRICT(int, rte_eth_dev_callback_register,
               (, rte_eth_event_type event, rte_eth_dev_cb_fn callback, void* context),
               (, event, callback, context)) {
  port.callbacks.emplace_back(event, callback, context);
  return real(id, event, callback, context);
}

RDMAPMD_STRICT(int, rte_eth_dev_vlan_filter, (, uint16_t vlan, int on), (, vlan, on)) {
  if ((port.configuration.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) == 0) return -ENOSYS;
  if (on != 0)
    port.vlans.insert(vlan);
  else
    port.vlans.erase(vlan);
  return 0;
}

RDMAPMD_STRICT(int, rte_eth_allmulticast_enable, (), ()) {
  port.all_multicast = port.profile.has_allmulticast;
  return port.all_multicast ? 0 : -ENOTSUP;
}

RDMAPMD_STRICT(int, rte_eth_dev_set_mc_addr_list, (, rte_ether_addr* list, uint32_t count), (, list, count)) {
  if (port.profile.multicast_addresses == 0) return -ENOTSUP;
  if (count > port.profile.multicast_addresses) return -EINVAL;
  port.multicast.clear();
  for (const rte_ether_addr& mac : std::span(list, count))
    port.multicast.insert(std::bit_cast<rdmapmd::wire::Mac>(mac));
  return 0;
}

// As on ixgbe, thresholds of zero are refused.
RDMAPMD_STRICT(int, rte_eth_dev_flow_ctrl_get, (, rte_eth_fc_conf* pause), (, pause)) {
  *pause = {.high_water = 128, .low_water = 64, .mode = port.pause};
  return port.profile.has_pause ? 0 : -ENOTSUP;
}

RDMAPMD_STRICT(int, rte_eth_dev_flow_ctrl_set, (, rte_eth_fc_conf* pause), (, pause)) {
  if (pause->high_water <= pause->low_water) return -EINVAL;
  port.pause = pause->mode;
  return 0;
}

RDMAPMD_STRICT(int, rte_eth_dev_priority_flow_ctrl_set, (, rte_eth_pfc_conf* pfc), (, pfc)) {
  if (!port.profile.has_pfc) return -ENOTSUP;
  if (pfc->fc.high_water <= pfc->fc.low_water) return -EINVAL;
  if (pfc->fc.mode == RTE_ETH_FC_FULL) port.pfc_priority = pfc->priority;
  return 0;
}

RDMAPMD_STRICT(int, rte_eth_dev_rx_intr_ctl_q_get_fd, (, uint16_t queue), (, queue)) {
  const bool has_one = port.configuration.intr_conf.rxq != 0 && port.profile.interrupts != Interrupts::none;
  return has_one ? int{port.rx_queues.at(queue).interrupt} : -1;
}

RDMAPMD_STRICT(int, rte_eth_dev_rx_intr_enable, (, uint16_t queue), (, queue)) {
  EXPECT_NE(__wrap_rte_eth_dev_rx_intr_ctl_q_get_fd(id, queue), -1) << "i40e would write a wrong register";
  port.rx_queues.at(queue).armed = true;
  return 0;
}

RDMAPMD_STRICT(int, rte_eth_dev_rx_intr_disable, (, uint16_t queue), (, queue)) {
  port.rx_queues.at(queue).armed = false;
  return 0;
}

RDMAPMD_STRICT(rte_flow*, rte_flow_create,
               (, const rte_flow_attr* attributes, const rte_flow_item* pattern,
                const rte_flow_action* actions, rte_flow_error* error),
               (, attributes, pattern, actions, error)) {
  *error = {.message = "the NIC has no such rule"};
  return port.flows.create(*attributes, pattern, *actions);
}

RDMAPMD_STRICT(int, rte_flow_destroy, (, rte_flow* rule, rte_flow_error* error), (, rule, error)) {
  if (error != nullptr) *error = {};
  port.flows.destroy(rule);
  return 0;
}

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
