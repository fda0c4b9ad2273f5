#pragma once

#include "common/addressing.h"
#include "cxgb4/base/hca.h"

namespace rdmapmd::cxgb4 {

struct PortSettings : Addressing {
  uint32_t number = 1;
  uint32_t mtu = 1500;
};

// One of the card's ports, with a virtual interface on it.
class Port final : public cm::Routing, NonMovable {
 public:
  struct Status {
    bool up;
    uint8_t width, speed;
  };

  Port(Hca& hca, const PortSettings& given);

  // Frames that are not offloaded then go to the ingress queue.
  Undo start(uint16_t queue);
  [[nodiscard]] Status status() const;
  // The frames and the bytes that arrived, and then those that left, since the card was reset.
  [[nodiscard]] std::array<uint64_t, 4> traffic() const;

  [[nodiscard]] ibv_mtu path_mtu() const override {
    return static_cast<ibv_mtu>(std::bit_width(std::min(settings.mtu, 4096U) >> 8));
  }
  [[nodiscard]] bool owns(const wire::Address& ip) const override { return settings.owns(ip); }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override {
    return settings.path_to(ip);
  }

  const uint16_t channel;

 private:
  Hca& hca_;
  const InterfaceCommand interface_;
  Undo free_interface_;
  std::optional<Undo> free_address_;

 public:
  const uint16_t interface = interface_.number & 0xfff;
  const wire::Mac mac = interface_.mac;
  PortSettings settings;
  uint8_t source_mac_index = 0;
};

}  // namespace rdmapmd::cxgb4
