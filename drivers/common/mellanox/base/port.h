#pragma once

#include "cm/agent.h"
#include "common/mellanox/base/hca.h"

namespace rdmapmd::mellanox {

// A card's port, on Ethernet or InfiniBand. Any thread may use it.
class Port : public cm::Routing, NonMovable {
 public:
  virtual ~Port() = default;

  // These two ask the card.
  virtual ibv_port_attr query() = 0;
  // What has changed since the last call. It is the lead group's.
  virtual std::vector<ibv_event_type> news() = 0;

  [[nodiscard]] virtual Result<ibv_gid_entry> gid(uint32_t index) const = 0;
  [[nodiscard]] virtual std::vector<uint16_t> pkeys() const = 0;
  [[nodiscard]] virtual __be64 node_guid() const = 0;

  // Whether a handle can have this address, and a QP this path.
  [[nodiscard]] virtual Result<> check(const ibv_ah_attr& address) const = 0;
  [[nodiscard]] virtual Result<> check_path(const ibv_qp_attr& attributes) const = 0;
  // How the card knows a multicast group.
  [[nodiscard]] virtual Result<wire::Address> group_of(const wire::Address& gid) const = 0;

  const uint8_t number;
  const bool is_infiniband;

 protected:
  Port(const Hca& hca, uint32_t own_number, bool infiniband)
      : number(checked_number(hca, own_number)), is_infiniband(infiniband) {}

 public:
  // Throws Failure if the card has no such port.
  static uint8_t checked_number(const Hca& hca, uint32_t wanted) {
    if (wanted > hca.can.ports)
      throw Failure(EINVAL, "devarg port is {}, and the card has {}", wanted, hca.can.ports);
    return static_cast<uint8_t>(wanted);
  }
};

}  // namespace rdmapmd::mellanox
