#pragma once

#include "wire/network.h"

namespace rdmapmd::wire {

// The Ethernet, IP and UDP headers for the frames to one destination, built once as a template.
class Route {
 public:
  struct Options {
    uint16_t source_port = 0xc000;
    uint8_t type_of_service = 0;
    uint8_t time_to_live = 64;
    uint32_t flow_label = 0;
  };

  Route() = default;
  Route(const LocalAddresses& from, const Address& to, const Options& options);

  [[nodiscard]] bool is_v6() const { return is_v6_; }
  [[nodiscard]] size_t size() const { return is_v6_ ? sizeof(Ipv6UdpHeaders) : sizeof(Ipv4UdpHeaders); }
  [[nodiscard]] const IpHeader& ip() const { return view<IpHeader>(&bytes_[sizeof(Ethernet)]); }
  void set_next_hop(const Mac& mac) { view<Ethernet>(bytes_.data()).destination = mac; }

  // Whether a received packet comes from this route's destination.
  [[nodiscard]] bool matches_source(const IpHeader& ip) const {
    if (is_v6_ || ip.is_v6()) [[unlikely]]
      return is_v6_ && ip.source() == view<Ipv6UdpHeaders>(bytes_.data()).ip.destination;
    return ip.v4().source == view<Ipv4UdpHeaders>(bytes_.data()).ip.destination;
  }

  [[nodiscard]] bool leads_to(Be32 ipv4) const {
    return !is_v6_ && ipv4 == view<Ipv4UdpHeaders>(bytes_.data()).ip.destination;
  }

  // Copies the headers to a frame, and fills in the lengths and the IPv4 checksum.
  void write(uint8_t* frame, size_t frame_size) const {
    if (is_v6_) [[unlikely]]
      return write_v6(frame, frame_size);
    write_v4(frame, frame_size);
  }
  void write_v4(uint8_t* frame, size_t frame_size) const {
    const auto ip_length = static_cast<uint16_t>(frame_size - sizeof(Ethernet));
    auto& headers = view<Ipv4UdpHeaders>(frame);
    headers = view<Ipv4UdpHeaders>(bytes_.data());
    headers.ip.length = ip_length;
    const auto sum = static_cast<uint16_t>(ip_sum_ + ip_length);
    headers.ip.checksum = static_cast<uint16_t>(~(sum + (sum < ip_length ? 1 : 0)));
    headers.udp.length = static_cast<uint16_t>(ip_length - sizeof(Ipv4));
  }

  void set_cnp_dscp(uint8_t dscp) { cnp_dscp_ = dscp; }
  // Call this after write() for a CNP. A CNP has a DSCP of its own, so that it does not wait in the congested
  // queue.
  void write_cnp_class(uint8_t* frame) const;

 private:
  void write_v6(uint8_t* frame, size_t frame_size) const;

  bool is_v6_ = false;
  uint8_t cnp_dscp_ = 0;
  uint16_t ip_sum_ = 0;  // the IPv4 header's sum with a length of 0
  std::array<uint8_t, sizeof(Ipv6UdpHeaders)> bytes_{};
};

}  // namespace rdmapmd::wire
