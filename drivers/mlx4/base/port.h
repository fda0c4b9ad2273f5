#pragma once

#include "common/addressing.h"
#include "mlx4/base/contexts.h"
#include "mlx4/base/hca.h"

namespace rdmapmd::mlx4 {

struct PortSettings : Addressing {
  uint32_t number = 1;
  uint32_t mtu = 1500;
  uint32_t roce = 0;  // the version, or 0 for the latest that the card has
};

// A running Ethernet port, with one MAC address, a GID for each IP address, and at most one VLAN.
class Port : Pinned {
 public:
  static constexpr uint32_t kFrameOverhead = 26;  // the header, two tags and the checksum

  struct Status {
    bool up;
    ibv_mtu most_mtu;
    uint8_t width, speed;  // as verbs has them
  };

  Port(Hca& hca, PortSettings wanted);

  [[nodiscard]] Status status() const;
  [[nodiscard]] bool speaks_v2() const { return settings.roce == 2; }
  // The part of a QP's path that leads out of this port.
  [[nodiscard]] QpPath path(uint8_t service_level = 0) const;
  void tag(QpPath& path) const;
  // RoCE v1 has its own prefix for the groups of IPv4.
  [[nodiscard]] wire::Address on_wire(wire::Address gid) const;

 private:
  Hca& hca_;

 public:
  const uint8_t number;
  const wire::Mac mac;
  const PortSettings settings;
  const ibv_mtu path_mtu;

 private:
  [[nodiscard]] wire::Mac own_mac() const;
  [[nodiscard]] PortSettings completed(PortSettings wanted) const;
  [[nodiscard]] ibv_mtu largest_path_mtu() const;
  template <class Layout>
  void set(uint32_t part, const Layout& layout);
  void set_gids();
  Lease start();

  Lease running_;
};

}  // namespace rdmapmd::mlx4
