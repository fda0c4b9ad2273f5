#pragma once

#include "common/roce_port.h"
#include "mlx4/base/hca.h"

namespace rdmapmd::mlx4 {

// The output of QUERY_PORT (mlx4_QUERY_PORT).
struct PortCaps {
  static constexpr uint8_t kUp = 0x80, kInfiniband = 1, kEthernet = 2, kSuggestsEthernet = 8, kSense = 0x10;
  static constexpr uint8_t k56Gbit = 0x20, k40Gbit = 0x40;

  static PortCaps query(Hca& hca, uint32_t port) {
    return hca.hcr.query<PortCaps>({Opcode::QUERY_PORT, hca.checked_port(port)});
  }

  uint8_t flags;
  uint8_t ib_mtu;  // 0 on a card that has only Ethernet
  Be16 mtu;
  uint8_t reserved0, speed;
  Reserved<12> reserved1;
  wire::Mac mac;
};
static_assert(offsetof(PortCaps, mac) == 0x12);

// Whether a port should run InfiniBand, if the user has not chosen.
bool defaults_to_infiniband(Hca& hca, uint32_t port);

// A running Ethernet port.
class EthernetPort final : public RocePort {
 public:
  static constexpr uint32_t kFrameOverhead = 26;  // the Ethernet header, two VLAN tags and the FCS

  EthernetPort(Hca& hca, uint32_t port_number, RoceSettings wanted);

  ibv_port_attr query() override;
  // Adds the port's VLAN, if it has one, to a QP's path.
  void set_vlan(QpPath& path) const;

 private:
  EthernetPort(Hca& hca, uint32_t port_number, RoceSettings wanted, const PortCaps& port_caps);

  // Checks the devargs against the port, and chooses the version of RoCE.
  static RoceSettings validated(const Hca& hca, uint32_t port, const PortCaps& port_caps,
                                RoceSettings wanted);
  template <class Mailbox>
  void set_port(uint32_t table, const Mailbox& mailbox);
  void set_gids();
  void enable_vlan();
  ScopedCommand init_port();

  Hca& hca_;
  ScopedCommand init_port_;
};

}  // namespace rdmapmd::mlx4
