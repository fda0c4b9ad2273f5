#pragma once

#include "common/addressing.h"
#include "common/card_port.h"

namespace rdmapmd {

struct RoceSettings : Addressing {
  uint32_t mtu = 1500;
  uint32_t roce = 0;  // the version, or 0 for the latest that the card has
};

// A card's Ethernet port, with one MAC address, a GID for each IP address, and at most one VLAN. A driver
// adds the commands that start it and query it.
class RocePort : public CardPort {
 public:
  std::vector<ibv_event_type> poll_changes() final;
  [[nodiscard]] Result<ibv_gid_entry> gid(uint32_t index) const final;
  [[nodiscard]] std::vector<uint16_t> pkeys() const final { return {0xffff}; }
  [[nodiscard]] __be64 node_guid() const final { return guid_of(mac); }
  [[nodiscard]] ibv_mtu path_mtu() const final { return path_mtu_; }
  [[nodiscard]] Result<> check(const ibv_ah_attr& address) const final { return settings.check(address); }
  [[nodiscard]] Result<> check_path(const ibv_qp_attr& attributes) const final;
  [[nodiscard]] Result<wire::Address> mgid_of(const wire::Address& gid) const final;
  [[nodiscard]] bool owns(const wire::Address& ip) const final { return settings.owns(ip); }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const final { return settings.path_to(ip); }

  [[nodiscard]] bool is_roce_v2() const { return settings.roce == 2; }
  // The DGID that packets to `gid` carry. RoCE v1 gives an IPv4 multicast group the prefix ff0e.
  [[nodiscard]] wire::Address wire_gid(wire::Address gid) const;

  const wire::Mac mac;
  const RoceSettings settings;

 protected:
  // `chosen.roce` must be 1 or 2. If `chosen` has no IPv6 address, the port gets a link-local one.
  RocePort(uint8_t port_number, const wire::Mac& own_mac, RoceSettings chosen);

  // All that query() returns but the link's width and speed.
  [[nodiscard]] ibv_port_attr common_attributes(bool up, uint8_t log_max_msg) const;

 private:
  const ibv_mtu path_mtu_;
  bool was_up_ = false;
};

inline uint8_t hop_limit_of(const ibv_global_route& route) {
  return route.hop_limit != 0 ? route.hop_limit : 64;
}

}  // namespace rdmapmd
