// An Ethernet port: its MAC, VLAN and GID tables.
#pragma once

#include "models/mellanox/roce.h"

namespace rdmapmd::model::connectx3 {

using namespace mellanox;

class EthernetPort final : public Port {
 public:
  EthernetPort(Wiring own_wiring, bool has_v2, const uint16_t& v2_udp_port)
      : Port(std::move(own_wiring)), has_v2_(has_v2), v2_udp_port_(v2_udp_port) {}

  [[nodiscard]] bool is_infiniband() const override { return false; }
  void configure(Command& command) override;
  void start() override;
  void set_link(bool up) override { wiring.raise_port_event(wiring.has_link = up); }
  [[nodiscard]] Bytes build_frame(const Path& path, const wire::TxPacket& packet) const override;
  bool route(Bytes& frame) override;
  std::optional<RxFrame> accept(Bytes frame) override;
  [[nodiscard]] bool is_from_peer(const RxFrame& rx, const Path& path) const override {
    return rx.source == path.destination && rx.version == path.roce_version;
  }

  [[nodiscard]] bool owns(const wire::Mac& mac) const;
  [[nodiscard]] unsigned roce_version_of(uint32_t gid_index) const { return gid(gid_index).version; }
  [[nodiscard]] uint16_t vlan(uint32_t index) const;

  bool filters_multicast = true;
  // A bit for each VLAN whose frames pass. The last word has VLANs 0 to 31 (mlx4_SET_VLAN_FLTR).
  Block vlan_filter{512};

 private:
  struct Gid {
    wire::Address address;
    unsigned version;
  };

  [[nodiscard]] bool owns(const wire::Address& gid, unsigned version) const;
  [[nodiscard]] bool accepts_version(unsigned version) const {
    return version == 1 || (version == 2 && v2_enabled_);
  }
  [[nodiscard]] bool fits(const Bytes& frame) const { return frame.size() + 4 <= mtu_; }
  [[nodiscard]] const Gid& gid(uint32_t index) const;
  [[nodiscard]] wire::Mac mac(uint32_t index) const;
  void set_gids(const Block& table, size_t stride);

  bool has_v2_, v2_enabled_ = false;
  const uint16_t& v2_udp_port_;
  size_t mtu_ = 0;
  Block macs_{1024}, vlans_{512};
  std::array<Gid, 128> gids_{};
};

}  // namespace rdmapmd::model::connectx3
