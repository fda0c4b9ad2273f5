#pragma once

#include <list>

#include "common/mellanox/adapter.h"

namespace rdmapmd::mellanox {

class XrcTarget;
struct XrcDomain;

// The rdmapmd device, which is one port of an HCA.
class Device : public rdmapmd::Device {
 public:
  // The limits and features that differ between families and cards. The class fills in the rest of `attr`.
  struct Description {
    const char* driver;
    ibv_device_attr attr;
    uint32_t max_inline_data;
  };

  Result<ibv_port_attr> query_port(uint8_t /*number*/) final { return adapter->port->query(); }
  Result<ibv_gid_entry> query_gid(uint8_t /*number*/, uint32_t index) final {
    return adapter->port->gid(index);
  }
  std::vector<uint16_t> pkeys() final { return adapter->port->pkeys(); }
  Made<rdmapmd::Pd> alloc_pd() final;
  Made<rdmapmd::Xrcd> open_xrcd(const XrcdKey& key) final;

  const std::unique_ptr<Adapter> adapter;
  // The XRC domains that have an inode. The device's mutex guards the map.
  std::map<XrcdKey::Inode, std::weak_ptr<XrcDomain>> xrc_domains;
  // The XRC target QPs that wait for a next hop's MAC address.
  std::mutex unresolved_mutex;
  std::list<std::weak_ptr<XrcTarget>> unresolved_targets;

 protected:
  // `describe` is called with the family's adapter.
  template <class Own, class Describe>
  Device(std::unique_ptr<Own> opened, Describe describe)
      : rdmapmd::Device(info_of(*opened, describe(*opened))), adapter(std::move(opened)) {}

  // Returns a slot that no poll group has.
  [[nodiscard]] uint32_t free_slot() const;

 private:
  static rdmapmd_device_info info_of(const Adapter& adapter, const Description& own);
};

}  // namespace rdmapmd::mellanox
