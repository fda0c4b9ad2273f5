#pragma once

#include <infiniband/verbs.h>
#include <rte_ethdev.h>
#include <rte_ring.h>

#include <memory>
#include <vector>

#include "roce/port/settings.h"
#include "support/pinned.h"

namespace rdmapmd::roce {

// An Ethernet port, owned and running, with a queue pair and an inbox for each poll group.
class Port : Pinned {
 public:
  static Result<std::unique_ptr<Port>> open(const Settings& settings);
  ~Port();

  [[nodiscard]] uint16_t id() const { return id_; }
  [[nodiscard]] int socket() const { return rte_eth_dev_socket_id(id_); }
  [[nodiscard]] const wire::Station& station() const { return station_; }
  [[nodiscard]] ibv_mtu path_mtu() const { return path_mtu_; }
  [[nodiscard]] rte_mempool& frames() const { return *frames_; }
  [[nodiscard]] uint16_t queues() const { return static_cast<uint16_t>(inboxes_.size()); }
  // Frames for a group that did not come on its own queue.
  [[nodiscard]] rte_ring& inbox(uint32_t queue) const { return *inboxes_[queue]; }

  [[nodiscard]] rte_eth_link link() const;
  // Frames that the NIC had no room for.
  [[nodiscard]] uint64_t missed() const;
  void drain_inbox(uint32_t queue) const;

 private:
  explicit Port(uint16_t id) : id_(id) {}

  Result<> claim();
  Result<> configure(const Settings& settings);
  Result<> allocate(const Settings& settings);
  Result<> start(const Settings& settings);
  Result<> check(int status, std::string_view step) const;

  uint16_t id_;
  uint64_t owner_ = RTE_ETH_DEV_NO_OWNER;
  uint16_t rx_descriptors_ = 0;
  uint16_t tx_descriptors_ = 0;
  bool started_ = false;
  wire::Station station_{};
  ibv_mtu path_mtu_ = IBV_MTU_256;
  rte_mempool* frames_ = nullptr;
  std::vector<rte_ring*> inboxes_;
};

}  // namespace rdmapmd::roce
