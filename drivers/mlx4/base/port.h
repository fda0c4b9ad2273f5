#pragma once

#include "common/addressing.h"
#include "common/mellanox/base/port.h"
#include "mlx4/base/hca.h"

namespace rdmapmd::mlx4 {

struct PortFacts {
  static constexpr uint8_t kUp = 0x80, kInfiniband = 1, kEthernet = 2, kPrefersEthernet = 8;
  static constexpr uint8_t k56Gbit = 0x20, k40Gbit = 0x40;

  static PortFacts of(Hca& hca, uint32_t port) {
    return hca.commands.ask<PortFacts>({Opcode::QUERY_PORT, Port::checked_number(hca, port)});
  }

  uint8_t flags, path_mtu;
  Be16 mtu;
  uint8_t unused0, speed;
  Unused<12> unused1;
  wire::Mac mac;
};
static_assert(offsetof(PortFacts, mac) == 0x12);

struct EthernetSettings : Addressing {
  uint32_t mtu = 1500;
  uint32_t roce = 0;  // the version, or 0 for the latest that the card has
};

// A running Ethernet port, with one MAC address, a GID for each IP address, and at most one VLAN.
class EthernetPort final : public Port {
 public:
  static constexpr uint32_t kFrameOverhead = 26;  // the header, two tags and the checksum

  EthernetPort(Hca& hca, uint32_t own_number, EthernetSettings wanted);

  ibv_port_attr query() override;
  std::vector<ibv_event_type> news() override;
  [[nodiscard]] Result<ibv_gid_entry> gid(uint32_t index) const override;
  [[nodiscard]] std::vector<uint16_t> pkeys() const override { return {0xffff}; }
  [[nodiscard]] __be64 node_guid() const override { return guid_of(mac); }
  [[nodiscard]] ibv_mtu path_mtu() const override { return path_mtu_; }
  [[nodiscard]] Result<> check(const ibv_ah_attr& address) const override { return settings.check(address); }
  [[nodiscard]] Result<> check_path(const ibv_qp_attr& attributes) const override;
  [[nodiscard]] Result<wire::Address> group_of(const wire::Address& gid) const override;
  [[nodiscard]] bool owns(const wire::Address& ip) const override { return settings.owns(ip); }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override {
    return settings.path_to(ip);
  }

  [[nodiscard]] bool speaks_v2() const { return settings.roce == 2; }
  void tag(QpPath& path) const;
  // RoCE v1 has its own prefix for the groups of IPv4.
  [[nodiscard]] wire::Address on_wire(wire::Address gid) const;

 private:
  Hca& hca_;

 public:
  const wire::Mac mac;
  const EthernetSettings settings;

 private:
  [[nodiscard]] EthernetSettings completed(EthernetSettings wanted) const;
  [[nodiscard]] ibv_mtu largest_path_mtu() const;
  template <class Layout>
  void set(uint32_t part, const Layout& layout);
  void set_gids();
  Lease start();

  const ibv_mtu path_mtu_;
  Lease running_;
  bool was_up_ = false;
};

inline uint8_t hop_limit_of(const ibv_global_route& route) {
  return route.hop_limit != 0 ? route.hop_limit : 64;
}

}  // namespace rdmapmd::mlx4
