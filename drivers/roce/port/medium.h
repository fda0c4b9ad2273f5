#pragma once

#include "common/service_table.h"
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
  [[nodiscard]] bool owns(const wire::Address& ip) const override { return settings.owns(ip); }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override {
    return settings.path_to(ip);
  }
  [[nodiscard]] Result<> check(const ibv_ah_attr& attributes) const override {
    return settings.check(attributes);
  }
  Made<rdmapmd::Group> create_group(Device& device) override;

  const Settings settings;
  const std::unique_ptr<Port> port;
  ServiceTable services;

 private:
  EalMemory memory_;
};

}  // namespace rdmapmd::roce
