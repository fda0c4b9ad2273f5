#include "cm/address.h"

#include <netinet/in.h>

namespace rdmapmd::cm {

SocketAddress SocketAddress::of(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(address);
    return {Address::of(ntohl(v4.sin_addr.s_addr)), ntohs(v4.sin_port)};
  }
  const auto& v6 = reinterpret_cast<const sockaddr_in6&>(address);
  const auto ip = std::bit_cast<Address>(v6.sin6_addr);
  return {ip, ntohs(v6.sin6_port), is_link_local(ip) ? v6.sin6_scope_id : 0};
}

sockaddr_storage SocketAddress::to_storage() const {
  sockaddr_storage storage{};
  const sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(ip.ipv4())}};
  const sockaddr_in6 v6{.sin6_family = AF_INET6,
                        .sin6_port = htons(port),
                        .sin6_addr = std::bit_cast<in6_addr>(ip),
                        .sin6_scope_id = scope};
  if (ip.is_ipv4())
    std::memcpy(&storage, &v4, sizeof v4);
  else
    std::memcpy(&storage, &v6, sizeof v6);
  return storage;
}

bool is_link_local(const Address& ip) { return ip.bytes[0] == 0xfe && (ip.bytes[1] & 0xc0) == 0x80; }

bool is_wildcard(const Address& ip) {
  return ip.is_any() ||
         (ip.is_ipv4() ? ip.ipv4() >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET : ip == loopback(false));
}

Address loopback(bool v4) {
  return v4 ? Address::of(INADDR_LOOPBACK) : std::bit_cast<Address>(in6addr_loopback);
}

uint16_t random_port() {
  constexpr uint32_t kFirstEphemeralPort = 32768, kEphemeralPorts = 28232;
  return static_cast<uint16_t>(kFirstEphemeralPort + arc4random_uniform(kEphemeralPorts));
}

IpCmHeader make_ip_cm_header(const SocketAddress& source, const Address& destination) {
  IpCmHeader header{0, 6 << 4, source.port, source.ip, destination};
  if (!destination.is_ipv4()) return header;
  header.ip_version = 4 << 4;
  for (Address* field : {&header.source, &header.destination}) view<Be16>(&field->bytes[10]) = 0;
  return header;
}

}  // namespace rdmapmd::cm
