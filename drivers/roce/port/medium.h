#pragma once

#include "common/service_table.h"
#include "rdmadev/eal_memory.h"
#include "roce/ethernet.h"
#include "roce/port/port.h"
#include "roce/share/joined_processes.h"

namespace rdmapmd::roce {

// The lead group is the first to be created and the last to be destroyed, so it always has this slot.
inline constexpr uint32_t kLeadSlot = 0;

// A DPDK port as a medium. Each poll group has the RX and TX queues whose index is its slot.
class PortMedium final : public EthernetMedium {
 public:
  PortMedium(Settings chosen, std::unique_ptr<Port> opened, std::unique_ptr<JoinedProcesses> others);

  std::pmr::memory_resource& memory() override { return memory_; }
  [[nodiscard]] bool up() const override { return publish(port->link_state().query()); }
  [[nodiscard]] bool was_up() const override { return publish(port->link_state().last_known()); }
  Result<> join_multicast(const wire::Mac& group) const override {
    auto& filters = port->filters();
    return filters ? filters->join(group) : Result<>();
  }
  void leave_multicast(const wire::Mac& group) const override {
    if (auto& filters = port->filters()) filters->leave(group);
  }
  [[nodiscard]] const std::atomic<uint8_t>& removed() const override { return port->ethdev().removed(); }
  [[nodiscard]] uint64_t missed() const override { return port->drops().missed; }
  [[nodiscard]] Errors errors() const override {
    const Port::Drops drops = port->drops();
    return {drops.rx_errors, drops.tx_errors};
  }
  Made<rdmapmd::Group> create_group(Device& device) override;

  const Settings settings;
  const std::unique_ptr<Port> port;
  const std::unique_ptr<JoinedProcesses> joined;  // null unless the port is shared
  ServiceTable services;

 private:
  [[nodiscard]] bool publish(bool is_up) const;

  EalMemory memory_;
};

}  // namespace rdmapmd::roce
