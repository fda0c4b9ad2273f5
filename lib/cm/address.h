#pragma once

#include <sys/socket.h>

#include "cm/messages.h"

namespace rdmapmd::cm {

struct SocketAddress {
  Address ip{};
  uint16_t port = 0;

  // Of AF_INET or AF_INET6.
  static SocketAddress of(const sockaddr& address);
  [[nodiscard]] sockaddr_storage to_storage() const;
};

IpHeader make_ip_header(const SocketAddress& source, const Address& destination);
// Without the port.
Address read_ip(const IpHeader& header, const Address& field);

}  // namespace rdmapmd::cm
