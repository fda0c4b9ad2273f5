#pragma once

#include <sys/eventfd.h>
#include <deque>

#include "common/service_table.h"
#include "cxgb4/network.h"
#include "rdmadev/driver.h"
#include "support/counters.h"

namespace rdmapmd::cxgb4 {

// The devargs. doc/cxgb4.md describes them.
struct Settings {
  PortSettings port;
  uint32_t groups = 8;
  uint32_t combine = 1;
};

// How any thread gets a poll group's attention. Its interrupt goes here too.
struct Bell {
  void ring() {
    has_rung = true;
    eventfd_write(signal, 1);
  }

  const File signal{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"};
  std::atomic<bool> has_rung = false;
  UseCount groups;
};

enum class Stat : uint8_t {
  srq_parked_receives,
  srq_pool_empty,
  rx_no_receive,
  rx_terminates,
  tx_terminates,
  count
};

// All that a device's poll groups share, in the order in which it comes up.
struct Adapter : NonMovable {
  Adapter(std::unique_ptr<pci::Device> device, const Settings& settings);

  Hca hca;
  // By slot. Group i has interrupt vector i, and the lead has slot 0.
  std::deque<Bell> bells;
  std::deque<Counters<Stat>> stats;
  Port port;
  Control control;
  Network network;
  ServiceTable tcp_ports;
  // Held while the card knows of a connection's new group, and that group does not.
  std::mutex moving;
};

// One port of a Terminator 6.
class Device final : public rdmapmd::Device {
 public:
  static constexpr uint32_t kLongestMessage = 1U << 31, kMostRequests = 8190, kMostInline = 280;

  explicit Device(std::unique_ptr<Adapter> opened);

  Result<ibv_port_attr> query_port(uint8_t number) override;
  Result<ibv_gid_entry> query_gid(uint8_t number, uint32_t index) override;
  std::vector<rdmapmd_xstat> xstats() override;
  Made<rdmapmd::Group> create_group() override;
  Made<rdmapmd::Pd> alloc_pd() override;

  const std::unique_ptr<Adapter> adapter;

 private:
  const std::array<uint64_t, 4> traffic_at_open_;
};

}  // namespace rdmapmd::cxgb4
