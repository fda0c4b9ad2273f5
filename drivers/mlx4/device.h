#pragma once

#include "mlx4/services.h"
#include "mlx4/settings.h"

namespace rdmapmd::mlx4 {

class Qp;
class Srq;
class Target;
struct Domain;

// All that a device's poll groups share, in the order in which it comes up.
struct Adapter : Pinned {
  Adapter(std::unique_ptr<pci::Device> device, const Settings& settings);

  const bool uses_blue_flame;
  Hca hca;
  // By slot. Group i has interrupt vector i, and the lead has slot 0.
  std::deque<Inbox> inboxes;
  EventRouter router;
  PrivateDomain domain;
  Port port;
  Steering steering;
  Services services;
  // Only the group of a QP or an XRC SRQ touches its entry.
  std::vector<Qp*> qps_by_index;
  std::vector<Srq*> xrc_srqs;
  // Under the device's mutex.
  std::map<DomainKey::Inode, std::weak_ptr<Domain>> xrc_domains;
  std::mutex waiting_mutex;
  std::vector<std::weak_ptr<Target>> waiting_targets;
  std::atomic<uint32_t> qp_generation = arc4random();
  std::atomic<uint64_t> empty_pools = 0;
};

// One Ethernet port of a ConnectX-3 or ConnectX-3 Pro.
class Device final : public rdmapmd::Device {
 public:
  explicit Device(std::unique_ptr<Adapter> opened);

  Result<ibv_port_attr> query_port(uint8_t number) override;
  Result<ibv_gid_entry> query_gid(uint8_t number, uint32_t index) override;
  std::vector<rdmapmd_xstat> xstats() override;
  Made<rdmapmd::Group> create_group() override;
  Made<rdmapmd::Pd> alloc_pd() override;
  Made<rdmapmd::Xrcd> open_xrcd(const DomainKey& key) override;

  const std::unique_ptr<Adapter> adapter;

 private:
  // What they were when the card last answered.
  std::array<Be64, 6> traffic_{};
  std::array<Be32, 66> diagnostics_{};
};

Made<rdmapmd::Device> open(std::unique_ptr<pci::Device> card, Devargs& devargs);

}  // namespace rdmapmd::mlx4
