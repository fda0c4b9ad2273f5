#include "roce/port/port.h"

#include <rte_errno.h>

#include <mutex>

#include "rdmapmd_config.h"
#include "wire/frame.h"

namespace rdmapmd::roce {
namespace {

constexpr uint32_t kInboxSize = 256;
constexpr uint32_t kPoolCache = 128;
// What one group can hold outside the port's rings: its inbox, its lcore's cache, and its bursts.
constexpr uint32_t kHeldByGroup = kInboxSize + kPoolCache * 3 / 2 + 4 * config::kBurst;

constexpr uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }

// A virtual port such as net_ring passes the mbufs themselves to its peer, which may hold some still.
// So a pool is freed only when all are back, now or at a later close.
void retire(rte_mempool* pool) {
  static std::mutex mutex;
  static std::vector<rte_mempool*> retired;
  const std::scoped_lock lock(mutex);
  retired.push_back(pool);
  std::erase_if(retired, [](rte_mempool* candidate) {
    if (rte_mempool_full(candidate) == 0) return false;
    rte_mempool_free(candidate);
    return true;
  });
}

}  // namespace

Result<std::unique_ptr<Port>> Port::open(const Settings& settings) {
  std::unique_ptr<Port> port(new Port(settings.port));
  RDMAPMD_TRY(port->claim());
  RDMAPMD_TRY(port->configure(settings));
  RDMAPMD_TRY(port->allocate(settings));
  RDMAPMD_TRY(port->start(settings));
  return port;
}

Port::~Port() {
  for (uint16_t queue = 0; queue < queues(); ++queue) {
    std::array<rte_mbuf*, config::kBurst> mbufs{};
    for (uint32_t left = started_ ? rx_descriptors_ / config::kBurst : 0; left != 0; --left)
      rte_pktmbuf_free_bulk(mbufs.data(), rte_eth_rx_burst(id_, queue, mbufs.data(), config::kBurst));
    drain_inbox(queue);
    rte_ring_free(inboxes_[queue]);
  }
  if (started_) rte_eth_dev_stop(id_);
  if (frames_ != nullptr) retire(frames_);
  if (owner_ != RTE_ETH_DEV_NO_OWNER) rte_eth_dev_owner_unset(id_, owner_);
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

Result<> Port::configure(const Settings& settings) {
  rte_eth_dev_info info{};
  RDMAPMD_TRY(check(rte_eth_dev_info_get(id_, &info), "query"));
  if (const uint32_t most = std::min(info.max_rx_queues, info.max_tx_queues); settings.groups > most)
    return fail(EINVAL, "groups={} needs as many queues, and port {} has {}", settings.groups, id_, most);

  const uint32_t overhead = wire::max_ip_overhead(settings.has_ipv6());
  uint16_t current_mtu = 0;
  RDMAPMD_TRY(check(rte_eth_dev_get_mtu(id_, &current_mtu), "read the MTU of"));
  // More than the largest path MTU needs would only call for larger buffers.
  const uint32_t mtu =
      std::min<uint32_t>(settings.mtu != 0 ? settings.mtu : current_mtu, bytes_of(IBV_MTU_4096) + overhead);
  if (mtu > info.max_mtu)
    return fail(EINVAL, "mtu={} is more than port {} takes: {}", settings.mtu, id_, info.max_mtu);
  for (const ibv_mtu larger : {IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096})
    if (bytes_of(larger) + overhead <= mtu) path_mtu_ = larger;

  rte_eth_conf configuration{};
  configuration.rxmode.mtu = mtu;
  const auto queues = static_cast<uint16_t>(settings.groups);
  RDMAPMD_TRY(check(rte_eth_dev_configure(id_, queues, queues, &configuration), "configure"));
  rx_descriptors_ = tx_descriptors_ = static_cast<uint16_t>(settings.descriptors);
  return check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &rx_descriptors_, &tx_descriptors_),
               "size the rings of");
}

Result<> Port::allocate(const Settings& settings) {
  // NICs count buffer sizes in KiB. The odd cache line spreads the frames over all cache sets.
  const uint32_t room = RTE_PKTMBUF_HEADROOM +
                        std::max<uint32_t>(RTE_MBUF_DEFAULT_DATAROOM, bytes_of(path_mtu_) + 1024) +
                        RTE_CACHE_LINE_SIZE;
  const uint32_t count = settings.groups * (rx_descriptors_ + tx_descriptors_ + kHeldByGroup);
  frames_ = rte_pktmbuf_pool_create(fmt::format("rdmapmd{}", owner_).c_str(), count, kPoolCache, 0,
                                    static_cast<uint16_t>(room), socket());
  inboxes_.reserve(settings.groups);
  while (frames_ != nullptr && inboxes_.size() < settings.groups) {
    const std::string name = fmt::format("rdmapmd{}_{}", owner_, inboxes_.size());
    rte_ring* inbox = rte_ring_create(name.c_str(), kInboxSize, socket(), RING_F_SC_DEQ);
    if (inbox == nullptr) break;
    inboxes_.push_back(inbox);
  }
  if (inboxes_.size() == settings.groups) return {};
  return fail(ENOMEM, "no memory for the {} MiB of frames of port {}: give EAL more, with -m or hugepages",
              (uint64_t{count} * room >> 20) + 1, id_);
}

Result<> Port::start(const Settings& settings) {
  const auto node = static_cast<unsigned>(socket());
  for (uint16_t queue = 0; queue < queues(); ++queue) {
    RDMAPMD_TRY(check(rte_eth_rx_queue_setup(id_, queue, rx_descriptors_, node, nullptr, frames_),
                      "set up reception on"));
    RDMAPMD_TRY(
        check(rte_eth_tx_queue_setup(id_, queue, tx_descriptors_, node, nullptr), "set up transmission on"));
  }
  RDMAPMD_TRY(check(rte_eth_dev_start(id_), "start"));
  started_ = true;
  // For neighbour discovery and multicast groups. A port that refuses has no such filter, or cannot have
  // them.
  std::ignore = rte_eth_allmulticast_enable(id_);

  rte_ether_addr mac{};
  RDMAPMD_TRY(check(rte_eth_macaddr_get(id_, &mac), "read the MAC address of"));
  station_ = {std::bit_cast<wire::Mac>(mac)};
  for (const Subnet& subnet : settings.subnets) {
    if (subnet.address.is_ipv4())
      station_.ip = subnet.address.ipv4();
    else
      station_.ip6 = subnet.address;
  }
  if (rte_is_valid_assigned_ether_addr(&mac) == 0) {
    // A virtual port has no address and no filter. It gets a local one, as unique as its IP address.
    station_.mac = {RTE_ETHER_LOCAL_ADMIN_ADDR};
    view<Be32>(&station_.mac[2]) = settings.subnets.front().address.ipv4();
  }
  return {};
}

Result<> Port::check(int status, std::string_view step) const {
  if (status >= 0) return {};
  return fail(-status, "cannot {} port {}: {}", step, id_, rte_strerror(-status));
}

rte_eth_link Port::link() const {
  rte_eth_link link{};
  return rte_eth_link_get_nowait(id_, &link) == 0 ? link : rte_eth_link{};
}

uint64_t Port::missed() const {
  rte_eth_stats stats{};
  return rte_eth_stats_get(id_, &stats) == 0 ? stats.imissed + stats.rx_nombuf : 0;
}

void Port::drain_inbox(uint32_t queue) const {
  void* mbuf = nullptr;
  while (rte_ring_dequeue(inboxes_[queue], &mbuf) == 0) rte_pktmbuf_free(static_cast<rte_mbuf*>(mbuf));
}

}  // namespace rdmapmd::roce
