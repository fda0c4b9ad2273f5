// ARP for IPv4 over Ethernet (RFC 826).
#pragma once

#include <span>

#include "wire/network.h"

namespace rdmapmd::wire {

struct ArpFrame {
  static constexpr uint16_t kRequest = 1;
  static constexpr uint16_t kReply = 2;
  static constexpr uint16_t kEthernet = 1;

  Ethernet ethernet;
  Be16 hardware_type;
  Be16 protocol_type;
  uint8_t hardware_size;
  uint8_t protocol_size;
  Be16 operation;
  Mac sender_mac;
  Be32 sender_ip;
  Mac target_mac;
  Be32 target_ip;

  static ArpFrame request(const LocalAddresses& from, Ipv4Address target_ip) {
    return make(kRequest, kBroadcastMac, from, {.mac = {}, .ip = target_ip});
  }
  static ArpFrame reply(const LocalAddresses& from, const LocalAddresses& to) {
    return make(kReply, to.mac, from, to);
  }

  // Returns null unless the frame is an ARP request or reply whose sender has a unicast MAC address.
  static const ArpFrame* parse(std::span<const uint8_t> frame) {
    if (frame.size() < sizeof(ArpFrame)) return nullptr;
    const auto& arp = view<ArpFrame>(frame.data());
    const bool valid = arp.ethernet.type == Ethernet::kArp && arp.hardware_type == kEthernet &&
                       arp.protocol_type == Ethernet::kIpv4 && arp.hardware_size == sizeof(Mac) &&
                       arp.protocol_size == sizeof(Ipv4Address) &&
                       (arp.operation == kRequest || arp.operation == kReply) && (arp.sender_mac[0] & 1) == 0;
    return valid ? &arp : nullptr;
  }

  [[nodiscard]] LocalAddresses sender() const { return {sender_mac, sender_ip}; }

 private:
  static ArpFrame make(uint16_t operation, const Mac& destination, const LocalAddresses& from,
                       const LocalAddresses& to) {
    return {.ethernet = {destination, from.mac, Ethernet::kArp},
            .hardware_type = kEthernet,
            .protocol_type = Ethernet::kIpv4,
            .hardware_size = sizeof(Mac),
            .protocol_size = sizeof(Ipv4Address),
            .operation = operation,
            .sender_mac = from.mac,
            .sender_ip = from.ip,
            .target_mac = to.mac,
            .target_ip = to.ip};
  }
};
static_assert(sizeof(ArpFrame) == 42);

}  // namespace rdmapmd::wire
