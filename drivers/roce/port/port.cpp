#include "roce/port/port.h"

#include <algorithm>
#include <bit>

#include "rdmapmd_config.h"
#include "roce/log.h"
#include "roce/port/experimental.h"
#include "roce/port/quirks.h"

namespace rdmapmd::roce {
namespace {

// The mbufs that one group can hold outside the rings: in its lcore's mempool cache, in a peer's, and in
// bursts.
constexpr uint32_t kHeldByGroup = 2 * QueuePools::kPoolCache * 3 / 2 + 4 * config::kBurst;

// virtio and VFs drop the frames of each VLAN that is not in their filter, whether the offload is on or not.
bool filters_vlans(const Settings& settings, const rte_eth_dev_info& info) {
  return settings.vlan != 0 && (info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0;
}

}  // namespace

Result<std::unique_ptr<Port>> Port::open(const Settings& settings) {
  std::unique_ptr<Port> port(new Port(settings));
  if (!settings.app_owned) RDMAPMD_TRY(port->claim());
  rte_eth_dev_info info{};
  RDMAPMD_TRY(port->check(rte_eth_dev_info_get(port->id_, &info), "query"));
  RDMAPMD_TRY(Mtu::choose(port->ethdev_, info, settings).map([&](Mtu chosen) { port->mtu_ = chosen; }));
  port->rx_descriptors_ = port->tx_descriptors_ = static_cast<uint16_t>(settings.descriptors);
  RDMAPMD_TRY(settings.app_owned ? port->check_offloads(settings) : port->check_limits(settings, info));
  RDMAPMD_TRY(port->allocate(settings, info));
  if (settings.dry_run != 0)
    port->ethdev_.abandon();
  else if (!settings.app_owned)
    RDMAPMD_TRY(port->bring_up(settings, info));
  RDMAPMD_TRY(port->read_addresses(settings));
  return port;
}

Port::~Port() {
  link_state_.stop();
  filters_.reset();
  ethdev_.stop_watching();
  const bool running = started_ && !ethdev_.removed();
  if (flow_rules_ && !running) flow_rules_->forget_rules();
  flow_rules_.reset();
  for (uint16_t queue = 0; queue < queue_count(); ++queue) {
    std::array<rte_mbuf*, config::kBurst> mbufs{};
    for (uint32_t left = running ? rx_descriptors_ / config::kBurst : 0; left != 0; --left)
      rte_pktmbuf_free_bulk(mbufs.data(), rte_eth_rx_burst(id_, queue, mbufs.data(), config::kBurst));
    std::ignore = pools(queue).drain_handover_ring();
  }
  if (running) rte_eth_dev_stop(id_);
  if (ethdev_.needs_reset()) rte_eth_dev_reset(id_);
  // The owner is compared first, because after a removal a new port may have this id.
  rte_eth_dev_owner owner{};
  if (owner_ != RTE_ETH_DEV_NO_OWNER && rte_eth_dev_is_valid_port(id_) != 0 &&
      rte_eth_dev_owner_get(id_, &owner) == 0 && owner.id == owner_)
    rte_eth_dev_owner_unset(id_, owner_);
}

Result<> Port::claim() {
  rte_eth_dev_owner owner{};
  RDMAPMD_TRY(check(rte_eth_dev_owner_get(id_, &owner), "find the owner of"));
  if (owner.id != RTE_ETH_DEV_NO_OWNER)
    return fail(EBUSY, "port {} belongs to {:?}: close that, or use another port", id_,
                std::string_view(owner.name));
  owner = {.name = "rdmapmd"};
  RDMAPMD_TRY(check(rte_eth_dev_owner_new(&owner.id), "own"));
  RDMAPMD_TRY(check(rte_eth_dev_owner_set(id_, &owner), "own"));
  owner_ = owner.id;
  return {};
}

Result<> Port::check_limits(const Settings& settings, const rte_eth_dev_info& info) {
  if (const uint32_t most = std::min(info.max_rx_queues, info.max_tx_queues); settings.groups > most)
    return fail(EINVAL, "groups={} needs as many queues, and port {} has {}", settings.groups, id_, most);
  if (settings.zero_copy != 0 && (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) == 0)
    return fail(EOPNOTSUPP, "zero_copy needs frames of several mbufs, which port {} cannot send", id_);
  // ena and virtio take only powers of two, and their limits do not say so.
  rx_descriptors_ = tx_descriptors_ = std::bit_ceil(rx_descriptors_);
  return check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &rx_descriptors_, &tx_descriptors_),
               "size the rings of");
}

Result<> Port::check_offloads(const Settings& settings) const {
  rte_eth_conf configuration{};
  RDMAPMD_TRY(check(experimental::eth_dev_conf_get(id_, &configuration), "read the configuration of"));
  if (settings.zero_copy != 0 && (configuration.txmode.offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) == 0)
    return fail(EINVAL, "zero_copy needs port {} to be configured with TX_OFFLOAD_MULTI_SEGS", id_);
  return reject_fast_free();
}

// The application chooses the TX queue for our frames, so every queue is checked.
Result<> Port::reject_fast_free() const {
  constexpr uint64_t kFastFree = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
  rte_eth_conf configuration{};
  RDMAPMD_TRY(
      check(ethdev_.call(experimental::eth_dev_conf_get, &configuration), "read the configuration of"));
  if ((configuration.txmode.offloads & kFastFree) != 0)
    return fail(EINVAL, "port {} has MBUF_FAST_FREE, and would free our frames into the wrong pool", id_);
  rte_eth_dev_info info{};
  RDMAPMD_TRY(check(ethdev_.call(rte_eth_dev_info_get, &info), "query"));
  if ((info.tx_queue_offload_capa & kFastFree) == 0) return {};
  for (uint16_t queue = 0; queue < info.nb_tx_queues; ++queue) {
    rte_eth_txq_info found{};
    if (ethdev_.call(rte_eth_tx_queue_info_get, queue, &found) == 0 && (found.conf.offloads & kFastFree) != 0)
      return fail(EINVAL,
                  "TX queue {} of port {} has MBUF_FAST_FREE, and would free our frames into the wrong pool",
                  queue, id_);
  }
  return {};
}

Result<> Port::allocate(const Settings& settings, const rte_eth_dev_info& info) {
  // NICs count buffer sizes in whole KiB. The extra cache line spreads the frames over all cache sets.
  const uint32_t room =
      RTE_PKTMBUF_HEADROOM +
      std::max<uint32_t>({RTE_MBUF_DEFAULT_DATAROOM, bytes_of(mtu_.path) + 1024, info.min_rx_bufsize}) +
      RTE_CACHE_LINE_SIZE;
  const uint32_t needed = room - RTE_CACHE_LINE_SIZE;
  if (settings.receive_pool != nullptr && rte_pktmbuf_data_room_size(settings.receive_pool) < needed)
    return fail(EINVAL, "the mbufs of pool= need a data room of {} bytes for this MTU", needed);
  if (settings.receive_pool != nullptr && Quirks::of(info).makes_umem && !fits_umem(settings.receive_pool))
    return fail(EINVAL, "af_xdp would lose frames, since the mbufs of pool= have gaps: leave out pool=");
  // If the port receives into the application's pool (pool=), the mbufs that are counted for the RX ring
  // serve the TX backlog instead.
  const QueuePools::Sizes sizes{
      .frames = rx_descriptors_ + tx_descriptors_ + settings.descriptors + kHeldByGroup,
      .data_room = static_cast<uint16_t>(room),
      .handover_ring = settings.descriptors,
      .small_mbufs = settings.zero_copy * 3 * (tx_descriptors_ + kHeldByGroup),
      .is_umem = Quirks::of(info).makes_umem};
  while (pools_by_queue_.size() < settings.groups) {
    auto made = QueuePools::create(sizes, socket());
    RDMAPMD_TRY(made);
    pools_by_queue_.push_back(std::move(*made));
  }
  return {};
}

Result<> Port::bring_up(const Settings& settings, const rte_eth_dev_info& info) {
  // No capability says whether a port has RX interrupts. One that has none may refuse to configure or to
  // start.
  const bool with_interrupts =
      settings.interrupts != 0 && !Quirks::of(info).loses_rx_interrupts && start(settings, info, true);
  if (!with_interrupts) RDMAPMD_TRY(start(settings, info, false));
  started_ = true;
  if (with_interrupts) wakers_.resize(interrupt_fds().size());
  std::ignore = drops();
  drops_ = {};
  RDMAPMD_TRY(filters_.emplace(ethdev_, settings, filters_vlans(settings, info)).program());
  RDMAPMD_TRY(set_pause(settings));
  if (queue_count() > 1) flow_rules_.emplace(id_, settings);
  const std::chrono::milliseconds wait =
      settings.wait ? std::chrono::seconds(*settings.wait) : Quirks::of(info).link_wait;
  if (!link_state_.wait(wait) && wait >= std::chrono::seconds(1))
    kLog(RTE_LOG_WARNING, "port {} has no link after {} s: check its cable", id_, wait.count() / 1000);
  return {};
}

Result<> Port::start(const Settings& settings, const rte_eth_dev_info& info, bool with_interrupts) {
  rte_eth_conf configuration{};
  configuration.rxmode.mtu = mtu_.port;
  if (filters_vlans(settings, info)) configuration.rxmode.offloads = RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
  if (settings.zero_copy != 0) configuration.txmode.offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
  configuration.intr_conf.rmv = (*info.dev_flags & RTE_ETH_DEV_INTR_RMV) != 0;
  configuration.intr_conf.rxq = with_interrupts;
  if (settings.groups > 1 && settings.rss != 0) FlowRules::enable_rss(info, configuration);
  RDMAPMD_TRY(check(rte_eth_dev_configure(id_, queue_count(), queue_count(), &configuration), "configure"));

  const auto node = static_cast<unsigned>(socket());
  for (uint16_t queue = 0; queue < queue_count(); ++queue) {
    rte_mempool* pool = settings.receive_pool != nullptr ? settings.receive_pool : pools(queue).frames;
    RDMAPMD_TRY(check(rte_eth_rx_queue_setup(id_, queue, rx_descriptors_, node, nullptr, pool),
                      "set up an RX queue of"));
    RDMAPMD_TRY(
        check(rte_eth_tx_queue_setup(id_, queue, tx_descriptors_, node, nullptr), "set up a TX queue of"));
  }
  // virtio and bnxt compare the MTU with the buffers of their RX queues, so the MTU is set after the queues.
  RDMAPMD_TRY(mtu_.program(ethdev_, info, settings));
  return check(rte_eth_dev_start(id_), "start");
}

// The port's high and low watermarks are left as they are, because they depend on the size of its packet
// buffer.
Result<> Port::set_pause(const Settings& settings) {
  using enum Settings::Pause;
  if (settings.pause == unchanged) return {};
  rte_eth_pfc_conf pause{.priority = static_cast<uint8_t>(settings.priority)};
  RDMAPMD_TRY(check(rte_eth_dev_flow_ctrl_get(id_, &pause.fc), "read the flow control of"));
  pause.fc.mode = settings.pause == link ? RTE_ETH_FC_FULL : RTE_ETH_FC_NONE;
  RDMAPMD_TRY(check(rte_eth_dev_flow_ctrl_set(id_, &pause.fc), "set the flow control of"));
  pause.fc.mode = RTE_ETH_FC_FULL;
  return settings.pause == pfc ? check(rte_eth_dev_priority_flow_ctrl_set(id_, &pause), "turn on PFC on")
                               : Result<>();
}

std::vector<int> Port::interrupt_fds() const {
  // The log level is lowered meanwhile, because ethdev logs an error for a port without RX interrupts.
  const auto log = static_cast<uint32_t>(rte_eth_dev_logtype);
  const auto level = static_cast<uint32_t>(rte_log_get_level(log));
  std::vector<int> fds(queue_count());
  rte_log_set_level(log, std::min(level, RTE_LOG_CRIT));
  for (uint16_t queue = 0; queue < queue_count(); ++queue)
    fds[queue] = ethdev_.call(rte_eth_dev_rx_intr_ctl_q_get_fd, queue);
  rte_log_set_level(log, level);
  return std::ranges::min(fds) > 0 ? fds : std::vector<int>();
}

Result<> Port::read_addresses(const Settings& settings) {
  rte_ether_addr mac{};
  RDMAPMD_TRY(check(rte_eth_macaddr_get(id_, &mac), "read the MAC address of"));
  local_addresses_ = {std::bit_cast<wire::Mac>(mac)};
  for (const Subnet& subnet : settings.subnets) {
    if (subnet.address.is_ipv4())
      local_addresses_.ip = subnet.address.ipv4();
    else
      local_addresses_.ip6 = subnet.address;
  }
  if (rte_is_valid_assigned_ether_addr(&mac) == 0) {
    // A virtual port has no MAC address and no filter. It gets a locally administered one, made from its IP
    // address.
    local_addresses_.mac = {RTE_ETHER_LOCAL_ADMIN_ADDR};
    view<Be32>(&local_addresses_.mac[2]) = settings.subnets.front().address.ipv4();
  }
  return {};
}

// The totals are kept here, because the application can reset the port's counters and a removal ends them.
Port::Drops Port::drops() {
  rte_eth_stats stats{};
  if (!started_ || ethdev_.call(rte_eth_stats_get, &stats) != 0) return drops_;
  const Drops now{stats.imissed + stats.rx_nombuf, stats.ierrors, stats.oerrors};
  for (const auto count : {&Drops::missed, &Drops::rx_errors, &Drops::tx_errors})
    drops_.*count += now.*count - (now.*count >= last_read_.*count ? last_read_.*count : 0);
  last_read_ = now;
  return drops_;
}

void Port::restart_tx_queue(uint16_t queue) const {
  if (ethdev_.call(rte_eth_dev_tx_queue_stop, queue) == 0 &&
      ethdev_.call(rte_eth_dev_tx_queue_start, queue) != 0)
    fail_device("a TX queue did not start again");
}

void Port::restart() const {
  if (ethdev_.call(rte_eth_dev_stop) != 0) return;
  if (ethdev_.call(rte_eth_dev_start) != 0 ||
      (filters_ && try_quietly([this] { value_of(filters_->program()); }) != 0))
    fail_device("it did not start again");
}

void Port::fail_device(std::string_view cause) const {
  kLog(RTE_LOG_ERR, "port {} is no longer used: {}", id_, cause);
  ethdev_.abandon();
}

}  // namespace rdmapmd::roce
