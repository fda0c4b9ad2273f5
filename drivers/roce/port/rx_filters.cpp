#include "roce/port/rx_filters.h"

#include <algorithm>

#include "roce/log.h"

namespace rdmapmd::roce {

RxFilters::RxFilters(const Ethdev& ethdev, const Settings& settings, bool filters_vlans)
    : ethdev_(ethdev), vlan_(filters_vlans ? static_cast<uint16_t>(settings.vlan) : uint16_t{0}) {
  if (!settings.has_ipv6()) return;
  add(wire::Address{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}}.multicast_mac());  // all nodes
  add(settings.subnets.back().address.solicited_node().multicast_mac());
}

RxFilters::~RxFilters() {
  if (vlan_ != 0) ethdev_.call(rte_eth_dev_vlan_filter, vlan_, 0);
  if (groups_.empty()) return;
  groups_.clear();
  write_list();
}

Result<> RxFilters::program() {
  const std::scoped_lock lock(mutex_);
  if (const int status = vlan_ != 0 ? ethdev_.call(rte_eth_dev_vlan_filter, vlan_, 1) : 0; status != -ENOTSUP)
    RDMAPMD_TRY(ethdev_.check(status, fmt::format("add VLAN {} to", vlan_)));
  takes_all_multicast_ = ethdev_.call(rte_eth_allmulticast_enable) == 0;
  const int status = groups_.empty() ? 0 : write_list();
  return ethdev_.check(takes_all_multicast_ ? 0 : status, "receive neighbour solicitations on");
}

Result<> RxFilters::join(const wire::Mac& group) {
  const std::scoped_lock lock(mutex_);
  const size_t before = groups_.size();
  add(group);
  const int status = groups_.size() != before ? write_list() : 0;
  if (status == 0) return {};
  if (takes_all_multicast_) {
    kLog(RTE_LOG_WARNING, "port {} has no room for {} multicast addresses: on a VF, the host must trust it",
         ethdev_.id, groups_.size());
    return {};
  }
  remove(group);
  write_list();
  return ethdev_.check(status, "add a multicast address to");
}

void RxFilters::leave(const wire::Mac& group) {
  const std::scoped_lock lock(mutex_);
  const size_t before = groups_.size();
  remove(group);
  if (groups_.size() != before) write_list();
}

void RxFilters::add(const wire::Mac& group) {
  const auto index = static_cast<size_t>(std::ranges::find(groups_, group) - groups_.begin());
  if (index == groups_.size()) {
    members_.resize(index + 1);
    groups_.push_back(group);
  }
  ++members_[index];
}

void RxFilters::remove(const wire::Mac& group) {
  const auto index = std::ranges::find(groups_, group) - groups_.begin();
  if (--members_.begin()[index] != 0) return;
  groups_.erase(groups_.begin() + index);
  members_.erase(members_.begin() + index);
}

// ENOTSUP is not an error: such a port has no multicast filter, or has only all-multicast mode.
int RxFilters::write_list() {
  static_assert(sizeof(wire::Mac) == sizeof(rte_ether_addr));
  const int status =
      ethdev_.call(rte_eth_dev_set_mc_addr_list,
                   groups_.empty() ? nullptr : reinterpret_cast<rte_ether_addr*>(groups_.data()),
                   static_cast<uint32_t>(groups_.size()));
  return status == -ENOTSUP ? 0 : status;
}

}  // namespace rdmapmd::roce
