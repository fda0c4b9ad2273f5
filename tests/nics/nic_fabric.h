#pragma once

#include <fmt/format.h>

#include "nics/strict_port.h"
#include "support/software_fabric.h"

namespace rdmapmd::test {

// Two StrictPorts of one profile, and the cable between them.
class NicFabric final : public SoftwareFabric {
 public:
  // The VLAN that the ports use if their profile filters VLANs.
  static constexpr uint16_t kVlan = 7;

  explicit NicFabric(const NicProfile& profile, std::string more_devargs = "", unsigned mtu = 9000)
      : a(Side::a, profile, profile.filters_vlans ? kVlan : 0),
        b(Side::b, profile, profile.filters_vlans ? kVlan : 0),
        more_(std::move(more_devargs) + (profile.filters_vlans ? fmt::format(",vlan={}", kVlan) : "")),
        mtu_(mtu) {}

  [[nodiscard]] std::string devargs(Side side) const override {
    return fmt::format("roce,port={},descriptors=250,{}{}", RingPort::id(side), address_devargs(side, mtu_),
                       more_);
  }
  void pump() override { cable_.pump(); }
  Cable& cable() override { return cable_; }

  StrictPort a, b;

 private:
  Cable cable_{a, b};
  std::string more_;
  unsigned mtu_;
};

}  // namespace rdmapmd::test
