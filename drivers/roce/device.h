#pragma once

#include "rdmadev/eal_memory.h"
#include "roce/memory.h"
#include "roce/port.h"
#include "roce/stats.h"

namespace rdmapmd::roce {

// A RoCEv2 adapter in software: the transport, joined to a DPDK port.
class Device final : public rdmapmd::Device {
 public:
  static Made<rdmapmd::Device> open(Devargs& devargs);
  Device(const Settings& chosen, std::unique_ptr<Port> opened);

  Result<ibv_port_attr> query_port(uint8_t number) override;
  Result<ibv_gid_entry> query_gid(uint8_t number, uint32_t index) override;
  std::vector<rdmapmd_xstat> xstats() override;
  Made<rdmapmd::Group> create_group() override;
  Made<rdmapmd::Pd> alloc_pd() override;

  const Settings settings;
  const std::unique_ptr<Port> port;
  EalMemory memory;
  Keys keys;
  // A group's slot is its queue on the port, and the high bits of its QP numbers.
  std::vector<GroupStats> stats_of_slot;
  std::vector<Usage> slots;
};

ibv_gid gid_of(wire::Ipv4Address address);

}  // namespace rdmapmd::roce
