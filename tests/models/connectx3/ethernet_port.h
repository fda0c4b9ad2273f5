// An Ethernet port: its tables, and the framing of RoCE v1 and v2.
#pragma once

#include "models/mellanox/port.h"

namespace rdmapmd::model::connectx3 {

using namespace mellanox;

// Without its VLAN tag. Its ICRC is not checked.
Arrival parse_frame(Bytes tagged);
// Fills in the last four bytes.
void seal(Bytes& frame);

class EthernetPort final : public Port {
 public:
  EthernetPort(Wiring own_wiring, bool speaks_v2, const uint16_t& v2_udp_port)
      : Port(std::move(own_wiring)), speaks_v2_(speaks_v2), v2_udp_port_(v2_udp_port) {}

  [[nodiscard]] bool is_infiniband() const override { return false; }
  void configure(Command& command) override;
  void start() override;
  void set_link(bool up) override { wiring.tell(wiring.has_link = up); }
  [[nodiscard]] Bytes frame_of(const Path& path, const wire::TxPacket& packet) const override;
  bool route(Bytes& frame) override;
  std::optional<Arrival> admit(Bytes frame) override;
  [[nodiscard]] bool came_by(const Arrival& arrival, const Path& path) const override {
    return arrival.source == path.destination && arrival.version == version_of(path.gid_index);
  }

  [[nodiscard]] bool owns(const wire::Mac& mac) const;
  [[nodiscard]] unsigned version_of(uint32_t gid_index) const { return gid(gid_index).version; }
  [[nodiscard]] uint16_t vlan(uint32_t index) const;

  bool filters_multicast = true;

 private:
  struct Gid {
    wire::Address address;
    unsigned version;
  };

  [[nodiscard]] bool owns(const wire::Address& gid, unsigned version) const;
  [[nodiscard]] bool takes(unsigned version) const { return version == 1 || (version == 2 && v2_enabled_); }
  [[nodiscard]] bool fits(const Bytes& frame) const { return frame.size() + 4 <= mtu_; }
  [[nodiscard]] const Gid& gid(uint32_t index) const;
  [[nodiscard]] wire::Mac mac(uint32_t index) const;
  void set_gids(const Block& table, size_t stride);

  bool speaks_v2_, v2_enabled_ = false;
  const uint16_t& v2_udp_port_;
  size_t mtu_ = 0;
  Block macs_{1024}, vlans_{512};
  std::array<Gid, 128> gids_{};
};

inline bool is_group(const wire::Mac& mac) { return (mac[0] & 1) != 0; }

}  // namespace rdmapmd::model::connectx3
