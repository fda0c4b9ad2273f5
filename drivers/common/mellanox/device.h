#pragma once

#include "common/mellanox/adapter.h"

namespace rdmapmd::mellanox {

// The rdmapmd device, which is one port of an HCA.
class Device : public rdmapmd::Device {
 public:
  Result<ibv_port_attr> query_port(uint8_t /*number*/) final { return adapter->port->query(); }
  Result<ibv_gid_entry> query_gid(uint8_t /*number*/, uint32_t index) final {
    return adapter->port->gid(index);
  }
  std::vector<uint16_t> pkeys() final { return adapter->port->pkeys(); }
  Made<rdmapmd::Pd> alloc_pd() final;

  const std::unique_ptr<Adapter> adapter;

 protected:
  Device(std::unique_ptr<Adapter> opened, const char* driver);

  // Returns a slot that no poll group has.
  [[nodiscard]] uint32_t free_slot() const;
};

}  // namespace rdmapmd::mellanox
