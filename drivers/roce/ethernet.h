// Code common to the two media that carry Ethernet frames: a DPDK port, and the port of another process.
#pragma once

#include "roce/medium.h"
#include "roce/stats.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// A medium with a MAC address, and with IP subnets that it routes by itself.
class EthernetMedium : public Medium {
 public:
  [[nodiscard]] bool owns(const wire::Address& ip) const final { return addressing.owns(ip); }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const final {
    return addressing.path_to(ip);
  }
  [[nodiscard]] Result<> check(const ibv_ah_attr& attributes) const final {
    return addressing.check(attributes);
  }

  // These tell the port's filter which multicast frames a poll group wants.
  virtual Result<> join_multicast(const wire::Mac& /*group*/) const { return {}; }
  virtual void leave_multicast(const wire::Mac& /*group*/) const {}

  const Addressing addressing;
  const wire::LocalAddresses local_addresses;

 protected:
  EthernetMedium(Properties own, const std::string& name, Addressing subnets,
                 const wire::LocalAddresses& self)
      : Medium(std::move(own), name), addressing(std::move(subnets)), local_addresses(self) {}
};

// Returns the counter for a frame that is neither RoCE nor a valid ARP or neighbour discovery message.
inline LinkStat drop_counter_for(wire::FrameKind kind, std::span<const uint8_t> frame) {
  using enum wire::FrameKind;
  switch (kind) {
    case discovery:  // this kind covers ARP and all of ICMPv6
      return view<wire::Ethernet>(frame.data()).type == wire::Ethernet::kArp
                 ? LinkStat::rx_drop_malformed
                 : LinkStat::rx_drop_other_protocol;
    case other_protocol: return LinkStat::rx_drop_other_protocol;
    case misaddressed: return LinkStat::rx_drop_misaddressed;
    case wrong_pkey: return LinkStat::rx_drop_pkey;
    default: return LinkStat::rx_drop_malformed;
  }
}

}  // namespace rdmapmd::roce
