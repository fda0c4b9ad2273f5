#pragma once

#include "rdmadev/eal_memory.h"
#include "roce/medium.h"
#include "roce/port/port.h"

namespace rdmapmd::roce {

class PortMedium final : public Medium {
 public:
  PortMedium(Settings chosen, std::unique_ptr<Port> opened);

  std::pmr::memory_resource& memory() override { return memory_; }
  [[nodiscard]] bool up() const override { return port->link().link_status == RTE_ETH_LINK_UP; }
  [[nodiscard]] uint64_t missed() const override { return port->missed(); }
  [[nodiscard]] bool owns(const wire::Address& ip) const override {
    return std::ranges::count(facts.gids, ip) != 0;
  }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override;
  Made<rdmapmd::Group> create_group(Device& device) override;

  // For an address that has a path.
  [[nodiscard]] wire::Address next_hop(const wire::Address& ip) const;

  // Which group has which service of connection management.
  Result<> claim(uint64_t service, uint32_t slot);
  void release(uint64_t service);
  std::optional<uint32_t> slot_of(uint64_t service);

  const Settings settings;
  const std::unique_ptr<Port> port;

 private:
  EalMemory memory_;
  std::mutex services_mutex_;
  std::map<uint64_t, uint32_t> services_;
};

}  // namespace rdmapmd::roce
