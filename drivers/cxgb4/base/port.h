#pragma once

#include "common/addressing.h"
#include "cxgb4/base/hca.h"

namespace rdmapmd::cxgb4 {

// The devargs that concern the port.
struct PortSettings : Addressing {
  uint32_t number = 1;
  uint32_t mtu = 1500;
};

// One of the card's ports, with the virtual interface (VI) that this driver allocates on it.
class Port final : public cm::Routing, NonMovable {
 public:
  struct Status {
    bool up;
    uint8_t width, speed;
  };

  Port(Hca& hca, const PortSettings& given);

  // Enables the VI and the link. Frames that are not offloaded then go to the IQ with this absolute ID.
  Undo start(uint16_t iq);
  [[nodiscard]] Status status() const;
  // For a port event: configures the link again if a transceiver has been plugged in.
  void check_transceiver();
  // The value that identifies this VI in the VNIC field of a filter tuple.
  [[nodiscard]] uint32_t vnic_id() const;
  // RX frames, RX bytes, TX frames and TX bytes since the card was reset (Linux: t4_get_port_stats).
  [[nodiscard]] std::array<uint64_t, 4> mac_counters() const;

  [[nodiscard]] ibv_mtu path_mtu() const override {
    return static_cast<ibv_mtu>(std::bit_width(std::min(settings.mtu, 4096U) >> 8));
  }
  [[nodiscard]] bool owns(const wire::Address& ip) const override { return settings.owns(ip); }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override {
    return settings.path_to(ip);
  }

  const uint16_t channel;

 private:
  void configure_link(const PortCmd& link);

  Hca& hca_;
  const Chip::Command<ViCmd> vi_;
  Undo free_vi_;
  std::optional<Undo> free_clip_;
  uint32_t module_type_ = 0;

 public:
  const uint16_t viid = vi_.body.viid & 0xfff;
  const wire::Mac mac = vi_.body.mac;
  PortSettings settings;
  uint8_t smt_index = 0;  // the MAC address's entry in the source MAC table (SMT)
};

}  // namespace rdmapmd::cxgb4
